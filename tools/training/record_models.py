"""Record the descriptor version and the model files' hashes in models/parameters.json.

This is the first step of `make parameters`. The later steps can then load a retrained network.
"""

import argparse

from edgerecog.kernels.layout import DESCRIPTOR_VERSION
from edgerecog.matching.cohort import COHORT_FILE_NAME
from edgerecog.matching.znorm import ZNORM_FILE_NAME
from tools.training import parameter_file

MODEL_SUFFIXES = (".onnx", ".npy", ".npz")


def record_models() -> None:
    """Write the version and the hashes. A cohort of another descriptor version is left unusable."""
    recorded = parameter_file.read_parameters()
    hashes = {
        path.name: parameter_file.compute_model_sha256(path.name)
        for path in sorted(parameter_file.MODELS_DIRECTORY.iterdir())
        if path.suffix in MODEL_SUFFIXES
    }
    is_same_version = recorded["descriptor_version"] == DESCRIPTOR_VERSION
    if not is_same_version or COHORT_FILE_NAME not in recorded["model_sha256"]:
        for name in COHORT_FILE_NAME, ZNORM_FILE_NAME:
            hashes.pop(name, None)  # build_cohort records it again.
    parameter_file.update_parameters(descriptor_version=DESCRIPTOR_VERSION, model_sha256=hashes)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    record_models()
