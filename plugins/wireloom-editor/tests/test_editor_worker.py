"""Runs that no cancellation can reach. The blocks are found by the worker through this module's name."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import wireloom as wl
from wireloom_blocks import Constant
from wireloom_editor.folder import Folder
from wireloom_editor.runner import Runner
from wireloom_editor.session import Session
from wireloom_editor.worker import RunOrder


class Trouble(wl.Block):
    """After the start, it ends its process, or else marks a file and never returns."""

    traced = False
    mark: str = ""

    @wl.output
    def y(self, t):
        if t > 0 and not self.mark:
            os._exit(1)
        if t > 0:
            Path(self.mark).touch()
            time.sleep(3600)
        return 0.0


def order(block):
    d = wl.Diagram(settings={"t_end": 1})
    d.add("b", block)
    return RunOrder(d, repr(block), ("b",), {}, 0, False)


def test_the_runner_outlives_a_crash_and_a_hang(tmp_path):
    runner = Runner(Folder(tmp_path))
    try:
        assert "crashed" in runner.carry_out(order(Trouble())).error
        with ThreadPoolExecutor() as pool:
            hanging = pool.submit(runner.carry_out, order(Trouble(mark=str(tmp_path / "mark"))))
            while not (tmp_path / "mark").exists() and not hanging.done():
                time.sleep(0.05)
            runner.cancel()
            assert hanging.result().is_cancelled
        assert runner.carry_out(order(Constant(value=7))).curves["b"].y[-1] == 7
    finally:
        runner.stop()


def test_a_diagram_that_does_not_compile_has_no_result_to_download(loop, tmp_path, monkeypatch):
    monkeypatch.setenv("WIRELOOM_DRAFTS", str(tmp_path / "drafts"))
    loop.with_name("faulty.toml").write_text('blocks.g = { type = "Gain", inputs = ["nothing"] }')
    folder = Folder(loop.parent.resolve())
    session = Session(folder, runner := Runner(folder))
    try:
        session.run("file:loop.toml")
        assert session.download("file:loop.toml", ".csv").startswith(b"t,")
        assert session.run("file:faulty.toml")["error"]
        with pytest.raises(wl.WireloomError, match="no result"):
            session.download("file:faulty.toml", ".csv")
    finally:
        runner.stop()
