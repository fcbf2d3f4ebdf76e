"""Ctrl-C and SIGTERM under a Trainer."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lightning
from lightning.pytorch.utilities.exceptions import SIGTERMException


class SigtermCheck(lightning.Callback):
    """Lightning records SIGTERM, but checks for it only between training batches."""

    def on_predict_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        if trainer.received_sigterm:
            raise KeyboardInterrupt

    def on_validation_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        if trainer.received_sigterm and trainer.world_size == 1:  # other processes would wait for the metric
            raise KeyboardInterrupt


@contextmanager
def defer_keyboard_interrupt() -> Iterator[None]:
    """Raise the `KeyboardInterrupt` of a Ctrl-C within the block only at its end."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    received_signals = []
    signal.signal(signal.SIGINT, lambda number, _: received_signals.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if received_signals:
        raise KeyboardInterrupt


@contextmanager
def restore_keyboard_interrupt() -> Iterator[None]:
    """Convert the `SystemExit` with which Lightning ends on Ctrl-C and SIGTERM to `KeyboardInterrupt`."""
    try:
        yield
    except SystemExit as error:
        if isinstance(error, SIGTERMException) or isinstance(error.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.default_int_handler)  # Lightning leaves it ignored
            raise KeyboardInterrupt from None
        raise
