import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from mlcore import processes as process
from mlcore.errors import ConfigError, MlcoreError
from mlcore.pipeline.stages.plan import parse_date
from mlcore.processes import Interpreter, Process
from tests.hosts import descendants, is_running, until


def shell(script, *arguments, **options):
    lines = []
    return Process(["sh", "-c", script, "sh", *arguments], **{"on_line": lines.append, **options}), lines


def test_both_streams_arrive_as_lines_with_the_exit_status():
    command, lines = shell(r"echo one; echo two >&2; printf 'bad \377\r\n\nlast'; exit 3")
    assert command.wait() == 3
    assert lines == ["one", "two", "bad \ufffd", "", "last"]


def test_output_larger_than_a_pipe_is_whole():
    command, lines = shell("seq 100000")
    assert command.wait() == 0
    assert lines == [str(number) for number in range(1, 100001)]


def test_arguments_stay_text_and_the_environment_is_added_to():
    command, lines = shell('echo "$1"; echo "$EXTRA"; echo "$PATH"', "$(id); *", env={"EXTRA": "yes"})
    command.wait()
    assert lines == ["$(id); *", "yes", os.environ["PATH"]]


def test_children_are_in_the_callers_process_group_and_all_are_collected():
    before = set(descendants())
    command, _ = shell("exec sleep 600")
    started = set(descendants()) - before
    assert {os.getpgid(child.pid) for child in started} == {os.getpgrp()}
    command.cancel()
    assert command.wait() == -signal.SIGTERM
    assert not any(child.is_running() for child in started)


def test_a_command_that_ignores_the_request_to_stop_is_killed(monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.2)
    command, _ = shell("trap '' TERM; echo ready; exec sleep 600", on_line=lambda _: command.cancel())
    assert command.wait() == -signal.SIGKILL


def test_an_interrupted_wait_ends_the_command():
    def interrupt(pid):
        raise TimeoutError(pid)

    command, _ = shell("echo $$; exec sleep 600", on_line=interrupt)
    with pytest.raises(TimeoutError) as interruption:
        command.wait()
    assert not psutil.pid_exists(int(str(interruption.value)))


def test_a_process_left_behind_with_the_pipe_does_not_hold_up_the_wait():
    command, lines = shell("sleep 600 & echo $!")
    assert command.wait() == 0
    left = psutil.Process(int(lines[0]))
    assert is_running(left)
    left.kill()


def test_nothing_outlives_a_parent_that_is_killed_outright():
    relay = "import sys; from mlcore.processes import Process; Process(sys.argv[1:], on_line=print).wait()"
    python = [sys.executable, "-u", "-c", relay]
    with subprocess.Popen([*python, *python, "sh", "-c", "echo up; exec sleep 600"], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"up\n"
        family = descendants(parent.pid)
        parent.kill()
    assert len(family) == 4
    until(lambda: not any(map(is_running, family)), 30)


def test_a_missing_interpreter_is_a_wrong_setting():
    with pytest.raises(ConfigError, match="Cannot run /no/such/python"):
        Process(["/no/such/python"], on_line=print)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo Bad; exit 2", "status 2. Its last line: Bad"),
        ("kill -9 $$", "SIGKILL, as"),
        ("kill -15 $$", "SIGTERM."),
        ("kill -40 $$", "signal 40"),
    ],
)
def test_an_exit_is_described(script, words):
    command, _ = shell(script)
    command.wait()
    assert words in command.describe_ending()


def test_an_interpreter_gives_each_call_its_own_output_result_and_error():
    first, second = [], []
    with closing(Interpreter({"GIVEN": "yes"})) as interpreter:
        interpreter.call(first.append, print, "one")
        assert interpreter.result("It") is None
        interpreter.call(second.append, parse_date, "soon")
        with pytest.raises(ConfigError, match="'soon' is not a date"):
            interpreter.result("It")
        interpreter.call(second.append, os.getenv, "GIVEN")
        assert (interpreter.result("It"), first, second) == ("yes", ["one"], [])
        interpreter.call(second.append, divmod, 1, 0)
        with pytest.raises(MlcoreError, match=r"It ended with exit status 1.*ZeroDivisionError"):
            interpreter.result("It")
