"""Writes the Debian copyright file from the libraries that a package actually contains."""

import re
import tomllib
from importlib.metadata import Distribution, distributions
from pathlib import Path

CATALOG = tomllib.loads(Path(__file__).with_name("bundled_libraries.toml").read_text())
LICENSE_FILE_PATTERN = re.compile(r"\.dist-info/(licenses/|LICEN[CS]E|COPYING|NOTICE)")
SOURCE_URL_LABELS = ("source", "code", "source code", "repository", "github", "homepage")
INTRODUCTION = """\
This file lists the third-party software in the edgerecog package, with each license and source.
It makes no statement about the license of edgerecog itself.

Some of these libraries are under the GPL or the LGPL. Debian systems have the texts of those licenses, and of
Apache-2.0 and MPL-2.0, in /usr/share/common-licenses. Each file is unmodified from its Python wheel.

python-systemd
  License: LGPL-2.1-or-later (see systemd/copyright beside the other Python packages)
  Source: the Debian source package python-systemd; https://github.com/systemd/python-systemd
"""


def build_copyright_text(site_packages: Path) -> str:
    """Return a summary of each distribution and bundled library, followed by their license texts.

    Raises LookupError if a license or a source is unknown.
    """
    installed = [item for item in distributions(path=[str(site_packages)]) if item.name != "edgerecog"]
    installed.sort(key=lambda item: item.name.lower())
    sections = [INTRODUCTION, *map(_format_summary, installed)]
    for distribution in installed:
        for file in distribution.files or ():
            if LICENSE_FILE_PATTERN.search(str(file)):
                sections.append(f"{'=' * 79}\n{file}\n\n{file.read_binary().decode(errors='replace')}")
    return "\n".join(sections)


def _format_summary(distribution: Distribution) -> str:
    lines = [
        f"{distribution.name} {distribution.version}",
        f"  License: {_get_license(distribution)}",
        f"  Source: {_get_source_url(distribution)}",
    ]
    if distribution.name in CATALOG["build_scripts"]:
        lines.append(f"  Build scripts of its libraries: {CATALOG['build_scripts'][distribution.name]}")

    file_names = [file.name for file in distribution.files or () if file.parent.name.endswith(".libs")]
    bundled = [(_find_library(file_name), file_name) for file_name in sorted(file_names)]
    bundled += [
        (item, "linked statically") for item in CATALOG["static"] if item["distribution"] == distribution.name
    ]
    for library, file_name in bundled:
        lines.append(f"  Bundles {library['name']} ({file_name})")
        lines.append(f"    License: {library['license']}")
        lines.append(f"    Source: {library['source']}")
    return "\n".join(lines) + "\n"


def _find_library(file_name: str) -> dict[str, str]:
    for library in CATALOG["libraries"]:
        if re.match(library["files"], file_name):
            return library
    raise LookupError(f"{file_name} has no entry in tools/packaging/bundled_libraries.toml")


def _get_license(distribution: Distribution) -> str:
    metadata = distribution.metadata
    classifiers = [item for item in metadata.get_all("Classifier", []) if item.startswith("License ::")]
    names = [*metadata.get_all("License-Expression", []), *metadata.get_all("License", [])]
    names += [classifier.rpartition(":: ")[2] for classifier in classifiers]
    for name in filter(None, names):
        return name.splitlines()[0]
    raise LookupError(f"the metadata of {distribution.name} names no license")


def _get_source_url(distribution: Distribution) -> str:
    urls = {"homepage": distribution.metadata.get_all("Home-page", [""])[0]}
    for entry in distribution.metadata.get_all("Project-URL", []):
        label, _, url = entry.partition(",")
        urls[label.lower()] = url.strip()
    for url in filter(None, map(urls.get, SOURCE_URL_LABELS)):
        return url
    raise LookupError(f"the metadata of {distribution.name} names no source URL")
