"""What can be seen of the shipped files without a cluster."""

import subprocess

import pytest
import yaml
from kubeflow_trainer_api import models

from kubernetes.lab import examples, images

SCHEMAS = {
    "JobSet": models.JobsetV1alpha2JobSet,
    "TrainingRuntime": models.TrainerV1alpha1TrainingRuntime,
    "TrainJob": models.TrainerV1alpha1TrainJob,
}


@pytest.mark.parametrize("name", ["jobset", "trainjob"])
def test_an_example_fits_its_schema(name):
    for manifest in examples.read(name):
        # A field that the schema lacks would be dropped.
        assert SCHEMAS[manifest["kind"]].from_dict(manifest).to_dict() == manifest


def test_the_chart_and_the_examples_name_this_release(railcheck):
    version = subprocess.check_output([railcheck, "--version"], text=True).split()[1]
    chart, values = (
        yaml.safe_load((images.DEPLOY / f"chart/{name}.yaml").read_text())
        for name in ("Chart", "values")
    )
    assert (chart["appVersion"], values["image"]) == (version, f"railcheck:{version}")
    for example in (images.DEPLOY / "examples").iterdir():
        assert f"image: railcheck:{version}\n" in example.read_text()
