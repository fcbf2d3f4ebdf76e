import os
import shutil
from dataclasses import replace

import datasets
import pandas as pd

from tests.support.homes import create_image, get_frame_path
from wmir.data import builder
from wmir.data.benchmark import load_benchmark
from wmir.data.sources import find_source
from wmir.settings import DataSettings


def record_reads(source, reads):
    return replace(source, read_tables=lambda: reads.append(1) or source.read_tables())


def test_cache_is_reused_until_package_code_changes(homes, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    reads = []
    source = record_reads(find_source(DataSettings(root=str(homes))), reads)
    first, second = builder.load_annotations(source), builder.load_annotations(source)
    assert isinstance(builder.AnnotationBuilder(source).as_dataset(split="annotations"), datasets.Dataset)
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert len(reads) == 1
    monkeypatch.setattr(builder, "hash_package_code", lambda: "later")
    builder.load_annotations(source)
    assert len(reads) == 2


def test_cache_detects_edit_with_same_size_and_mtime(homes):
    settings = DataSettings(root=str(homes))
    before = load_benchmark(settings)
    path = homes / "S4R/0/gen_0.json"
    times = path.stat()
    path.write_text(path.read_text().replace('"Mug"', '"Jug"'))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = load_benchmark(settings)
    assert set(after.rows["entity"]) - set(before.rows["entity"]) == {"Jug"}
    assert after.fingerprint != before.fingerprint


def test_fingerprint_depends_on_images_and_options_but_not_on_root_path(homes, tmp_path):
    def compute_fingerprint(root=homes, protocol=None, **options):
        return load_benchmark(DataSettings(root=str(root), **options), protocol).fingerprint

    original = compute_fingerprint()
    assert compute_fingerprint(shutil.copytree(homes, tmp_path / "moved")) == original
    other_fingerprints = [
        compute_fingerprint(protocol="study"),
        compute_fingerprint(prompt="parent"),
        compute_fingerprint(limit=9),
        compute_fingerprint(children=False),
    ]
    create_image("another").save(homes / "S4R/0" / get_frame_path(0))
    assert len({original, *other_fingerprints, compute_fingerprint()}) == 6
