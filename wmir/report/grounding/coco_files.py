"""Writing `instances.json` and `results.json`."""

import json
from pathlib import Path

from wmir.metrics.grounding.coco import CocoFiles
from wmir.report.output import stage_output
from wmir.runs.files import write_text

INSTANCES = "instances.json"
RESULTS = "results.json"


def write_coco_files(files: CocoFiles, output_directory: Path, command: str) -> None:
    with stage_output(output_directory, command) as directory:
        for name, content in ((INSTANCES, {"info": {}, **files.instances}), (RESULTS, files.results)):
            write_text(directory / name, json.dumps(content, allow_nan=False) + "\n")
