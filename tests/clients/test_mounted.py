"""Libraries that open files. Each reads a mount, and the local directory that the objects came from."""

import pytest

from tests.clients.driver import installed

pytestmark = pytest.mark.slow


@pytest.fixture
def models(job):
    """MosaicML Streaming brings both libraries."""
    return job.python("models", installed("mosaic/bin/python"), variables={"HF_HUB_OFFLINE": "1"})


def upload(gcs, directory):
    for path in directory.rglob("*"):
        if path.is_file():
            gcs.put(f"data/{path.relative_to(directory.parent)}", path.read_bytes())


def test_torchvisions_image_folder(models, gcs, mount, tmp_path):
    models.write_images(tmp_path / "images")
    upload(gcs, tmp_path / "images")
    expected = models.read_images(tmp_path / "images")
    assert len(expected) == 60

    for _ in range(2):
        assert models.read_images(mount / "images") == expected
    assert len(gcs.requests("GET", operation="read")) == 60


def test_transformers_from_pretrained(models, gcs, mount, tmp_path):
    models.write_model(tmp_path / "model")
    upload(gcs, tmp_path / "model")
    assert len(list((mount / "model").glob("*.safetensors"))) > 1

    assert models.predict(mount / "model") == pytest.approx(models.predict(tmp_path / "model"), abs=1e-5)


def test_tf_data_on_tfrecords(job, gcs, mount, tmp_path):
    tensorflow = job.python("tensorflow", installed("tensorflow/bin/python"))
    tensorflow.write_records(tmp_path / "records")
    upload(gcs, tmp_path / "records")

    words = tensorflow.read_records(mount / "records")

    assert words == sorted(f"{shard}/{number}" for shard in range(4) for number in range(100))
