"""Rendering homes in parallel. It takes processes, since an OpenGL call holds the GIL."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from wmir.errors import WmirError
from wmir.render.generator import HomeGenerator
from wmir.render.home_files import get_home_directory, write_home
from wmir.render.placement.files import write_placements
from wmir.render.placement.generator import PlacementGenerator
from wmir.render.rasterizer import View
from wmir.render.scene import Camera, Room
from wmir.render.variation import add_camera_noise, vary_room
from wmir.settings import RenderSettings

_get_generator = cache(HomeGenerator)


def render_homes(root: Path, home_ids: Sequence[int], settings: RenderSettings, worker_count: int) -> Generator[None]:
    """Write the homes under `root`, and yield after each. An error or an interruption stops every worker at once."""
    executor = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        futures = [executor.submit(_render_home, root, home_id, settings) for home_id in home_ids]
        for future in as_completed(futures):
            yield future.result()
    except BrokenProcessPool as error:
        raise WmirError(
            "a rendering process ended abruptly. If memory ran out, repeat the command with fewer --workers. "
            'A script must call `render` under `if __name__ == "__main__"`'
        ) from error
    finally:
        executor.terminate_workers()


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _render_home(root: Path, home_id: int, settings: RenderSettings) -> None:
    generator = _get_generator(Path(settings.libraries).expanduser())
    rooms = generator.generate_rooms(home_id, settings.furniture)
    random = np.random.default_rng([home_id, 1])

    def render_view(room: Room, camera: Camera) -> View:
        view = generator.rasterizer.render_view(room, camera)
        return replace(view, image=add_camera_noise(view.image, random)) if settings.variation else view

    if settings.variation:
        rooms = [vary_room(room, random) for room in rooms]
    directory = get_home_directory(root, home_id)
    if not directory.exists():
        write_home(root, home_id, rooms, render_view)
    if "placements" in (settings.with_ or ()):
        write_placements(directory, home_id, PlacementGenerator(generator, home_id).generate_placements(rooms))
