"""A fork has only the thread that made it, and must not wait for any other."""

import io
import os
import signal
import sys
import threading

import pytest

from fxviz.verify.forked import can_fork, forked

pytestmark = pytest.mark.skipif(not can_fork(), reason="Nothing is forked on this system")


class SlowFile(io.FileIO):
    """Keeps any thread but the main one inside `write` until it is let go."""

    def __init__(self, path):
        super().__init__(path, "a")
        self.entered, self.let_go = threading.Event(), threading.Event()

    def write(self, data):
        if threading.current_thread() is not threading.main_thread():
            self.entered.set()
            self.let_go.wait()
        return super().write(data)


@pytest.mark.parametrize("name", ["stdout", "stderr", "__stdout__", "__stderr__"])
def test_a_fork_can_print_though_another_thread_was_printing(name, tmp_path, monkeypatch):
    file, fork = SlowFile(tmp_path / "out"), os.fork
    stream = io.TextIOWrapper(io.BufferedWriter(file))
    other = threading.Thread(target=lambda: print("thread", file=stream, flush=True))

    def fork_during_a_write():
        other.start()
        file.entered.wait()
        return fork()

    def work():
        signal.alarm(30)  # A deadlock then ends as a crash.
        # A log handler too holds the stream itself, and does not look it up in `sys`.
        print("fork", file=stream, flush=True)
        return os.getpid()

    monkeypatch.setattr(sys, name, stream)
    monkeypatch.setattr(os, "fork", fork_during_a_write)
    try:
        assert forked(work) != os.getpid()
    finally:
        file.let_go.set()
        other.join()
    assert (tmp_path / "out").read_text() == "fork\nthread\n"


@pytest.mark.parametrize(
    "end", [lambda s: s.close(), lambda s: s.detach(), lambda s: s.buffer.detach()]
)
def test_a_script_may_have_done_away_with_its_first_stdout(end, tmp_path, monkeypatch):
    end(stream := (tmp_path / "out").open("w"))
    monkeypatch.setattr(sys, "__stdout__", stream)
    assert forked(os.getpid) != os.getpid()
