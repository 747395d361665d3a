"""The resumable review of clustered vehicles, in which an operator's confirmations build a gallery.

The gallery file is the only record of a confirmation: a cluster is confirmed if any of its vehicles is in it.
Each confirmation is therefore one atomic write, and edits by `edgerecog gallery` commands are preserved.
"""

import fcntl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from edgerecog.enrollment.builder import update_gallery_file
from edgerecog.enrollment.clustering import EmbeddingFunction, cluster_vehicles, sample_evenly
from edgerecog.enrollment.passage_store import MAX_CLUSTER_SIZE
from edgerecog.errors import GalleryError, StateError
from edgerecog.files import read_optional_file, write_state_file
from edgerecog.gallery import Entry, Gallery, open_gallery, save_gallery
from edgerecog.gallery.model import validate_label
from edgerecog.parallel import ProgressCallback, no_progress
from edgerecog.recognition.migration import migrate_gallery
from edgerecog.recognition.templates import Template, assemble_gallery

FORMAT_VERSION = 1
GALLERY_FILE_NAME = "discovered.gallery"
VEHICLES_FILE_NAME = "review.vehicles"  # In the gallery file format, so that it is migrated like a gallery.
STATE_FILE_NAME = "review.json"
LOCK_FILE_NAME = "review.lock"


class Cluster(msgspec.Struct):
    """Vehicles that seem to be of one model. `members` are their digests, in hexadecimal."""

    id: int
    members: list[str]
    suggestions: list[str] = []
    skipped: bool = False

    @property
    def shown_members(self) -> list[str]:
        """The members that the operator sees. No other member is ever enrolled."""
        return sample_evenly(self.members, MAX_CLUSTER_SIZE)


class ReviewState(msgspec.Struct):
    """The content of review.json. The field names here and in `Cluster` are part of the file format."""

    version: int
    clusters: list[Cluster] = []


@dataclass(frozen=True, slots=True)
class ClusterStatus:
    """A cluster, its confirmed `label` if it has one, and its members that are `enrolled` in the gallery."""

    cluster: Cluster
    label: str | None
    enrolled: list[str]


class Review:
    """The review in `directory`. Threads may share it. Create it with `open_review`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.gallery_path = directory / GALLERY_FILE_NAME
        self._lock = threading.RLock()
        self._clusters = _read_state(directory / STATE_FILE_NAME).clusters
        vehicles_path = directory / VEHICLES_FILE_NAME
        self._set_vehicles(migrate_gallery(open_gallery(vehicles_path)) if self._clusters else Gallery())
        if any(
            member not in self._index_by_member for cluster in self._clusters for member in cluster.members
        ):
            raise StateError(
                f"{vehicles_path} does not belong to {STATE_FILE_NAME}; use a new output directory"
            )

    def add_vehicles(
        self,
        templates: Sequence[Template],
        embed_entries: EmbeddingFunction | None = None,
        progress: ProgressCallback = no_progress,
    ) -> None:
        """Cluster the `templates` that are new, together with the vehicles of all pending clusters."""
        template_by_member = {template.entry.digest.hex(): template for template in reversed(templates)}
        additions = [
            template for member, template in template_by_member.items() if member not in self._index_by_member
        ]
        # An interrupted run may have saved vehicles but not their clusters.
        clustered_count = sum(len(cluster.members) for cluster in self._clusters)
        if not additions and clustered_count == len(self._vehicles):
            return
        decided = [
            status.cluster for status in self.list_clusters() if status.label or status.cluster.skipped
        ]
        decided_members = {member for cluster in decided for member in cluster.members}
        vehicles = self._vehicles.concatenate(assemble_gallery(additions[::-1]))
        pending = vehicles.select_entries(
            [
                index
                for index, entry in enumerate(vehicles.entries)
                if entry.digest.hex() not in decided_members
            ]
        )
        # IDs are never reused, so that a page from an earlier run cannot confirm another cluster.
        first_id = max((cluster.id for cluster in self._clusters), default=0) + 1
        clusters = [
            Cluster(cluster_id, [pending.entries[index].digest.hex() for index in indices])
            for cluster_id, indices in enumerate(cluster_vehicles(pending, embed_entries, progress), first_id)
        ]
        suggestions_by_members = {
            frozenset(cluster.members): cluster.suggestions for cluster in self._clusters
        }
        for cluster in clusters:
            cluster.suggestions = suggestions_by_members.get(frozenset(cluster.members), [])

        vehicles_path = self.directory / VEHICLES_FILE_NAME
        save_gallery(vehicles, vehicles_path)
        self._set_vehicles(open_gallery(vehicles_path))
        self._clusters = decided + clusters
        self._save_state()

    def list_unnamed_clusters(self) -> list[Cluster]:
        """Return the clusters that have neither a label nor suggestions."""
        return [
            status.cluster
            for status in self.list_clusters()
            if not (status.label or status.cluster.suggestions)
        ]

    def add_suggestions(
        self, suggest_names: Callable[[Sequence[Entry]], list[str]], progress: ProgressCallback = no_progress
    ) -> None:
        """Store the result of `suggest_names` for each unnamed cluster, also if interrupted."""
        clusters = self.list_unnamed_clusters()
        try:
            for cluster in progress(clusters, len(clusters), "Suggesting names"):
                cluster.suggestions = suggest_names(list(map(self.get_entry, cluster.shown_members)))
        finally:
            self._save_state()

    def list_clusters(self) -> list[ClusterStatus]:
        """Return every cluster with its state in the gallery file."""
        label_by_member = {entry.digest.hex(): entry.label for entry in self.load_gallery().entries}
        statuses = []
        for cluster in self._clusters:
            enrolled = [member for member in cluster.members if member in label_by_member]
            statuses.append(
                ClusterStatus(cluster, label_by_member[enrolled[0]] if enrolled else None, enrolled)
            )
        return statuses

    def load_gallery(self) -> Gallery:
        """Return the gallery of the confirmed clusters, which is empty before the first confirmation."""
        return open_gallery(self.gallery_path) if self.gallery_path.exists() else Gallery()

    def get_entry(self, member: str) -> Entry:
        """Return the entry of the vehicle with this hexadecimal digest. Raises `KeyError`."""
        return self._vehicles.entries[self._index_by_member[member]]

    def confirm_cluster(self, cluster_id: int, label: str, members: Sequence[str]) -> None:
        """Enroll `members` of a cluster under `label`, in place of any earlier confirmation."""
        label = validate_label(label)
        cluster = self._get_cluster(cluster_id)
        if not members or not set(members) <= set(cluster.shown_members):
            raise GalleryError(f"select at least one picture, and only pictures of cluster {cluster_id}")
        selected = self._vehicles.select_entries(
            [self._index_by_member[member] for member in dict.fromkeys(members)]
        )
        entries = tuple(entry._replace(label=label) for entry in selected.entries)
        self._update_cluster(cluster, replace(selected, entries=entries), is_skipped=False)

    def reset_cluster(self, cluster_id: int, is_skipped: bool) -> None:
        """Remove a cluster's vehicles from the gallery, and leave it skipped or pending."""
        self._update_cluster(self._get_cluster(cluster_id), Gallery(), is_skipped)

    def _update_cluster(self, cluster: Cluster, enrolled: Gallery, is_skipped: bool) -> None:
        members = set(cluster.members)

        def replace_entries(gallery: Gallery) -> Gallery:
            indices = [
                index for index, entry in enumerate(gallery.entries) if entry.digest.hex() not in members
            ]
            return gallery.select_entries(indices).concatenate(enrolled)

        with self._lock:
            if self.gallery_path.exists():
                update_gallery_file(self.gallery_path, replace_entries)
            elif enrolled.entries:
                save_gallery(enrolled, self.gallery_path)
            if cluster.skipped != is_skipped:
                cluster.skipped = is_skipped
                self._save_state()

    def _get_cluster(self, cluster_id: int) -> Cluster:
        for cluster in self._clusters:
            if cluster.id == cluster_id:
                return cluster
        raise GalleryError(f"cluster {cluster_id} is not in this review; reload the page")

    def _set_vehicles(self, vehicles: Gallery) -> None:
        self._vehicles = vehicles
        self._index_by_member = {entry.digest.hex(): index for index, entry in enumerate(vehicles.entries)}

    def _save_state(self) -> None:
        state = ReviewState(FORMAT_VERSION, self._clusters)
        write_state_file(self.directory / STATE_FILE_NAME, msgspec.json.encode(state))


@contextmanager
def open_review(directory: Path) -> Iterator[Review]:
    """Yield the review in `directory`, which is created with mode 0700 if it is missing.

    Raises `StateError` if the directory is inaccessible, or another process has the review open.
    """
    with ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock_file = stack.enter_context((directory / LOCK_FILE_NAME).open("a"))
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise StateError(
                f"{directory}: another 'gallery discover' is running there; stop it first"
            ) from error
        except OSError as error:
            raise StateError(f"{directory}: {error.strerror}; choose another output directory") from error
        yield Review(directory)


def _read_state(path: Path) -> ReviewState:
    content = read_optional_file(path)
    if content is None:
        return ReviewState(FORMAT_VERSION)
    try:
        state = msgspec.json.decode(content, type=ReviewState)
    except msgspec.DecodeError as error:
        raise StateError(f"{path} is not a valid review ({error}); use another output directory") from error
    if state.version > FORMAT_VERSION:
        raise StateError(f"{path}: format version {state.version} is from a later release; upgrade edgerecog")
    return state
