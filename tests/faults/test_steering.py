"""`tensortap set`, `peek` and `trigger`, on a trainer in another process."""

import json
import os

import pytest
from pattern import command, ended, kill, stop, wait_until, writer_of
from puppet import Job, Puppet, check_tensors, expected, window

import tensortap as tt

STATS = {"listeners": {"type": "stats", "patterns": "act/b"}}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def report(*arguments, status=0):
    result = command(*arguments, "--json")
    assert result.returncode == status, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def refusal(*arguments):
    result = command(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


def answers(run):
    return [json.loads(file.read_text()) for file in sorted(run.rglob("answers/*.json"))]


def test_peek_fetches_one_step_of_a_tensor_that_nobody_selected(run):
    with Puppet(run, STATS, pause=0.005) as puppet:
        (shown,) = report("peek", run, "act/a")
        assert shown["values"] == expected("act/a", shown["step"])[:8].tolist()
        text = command("peek", run, "act/a").stdout
        assert text == command("show", run, "act/a").stdout
        assert "Nearest: act/a" in refusal("peek", run, "act/aa")
        assert "gave no 'act/*'" in refusal("peek", run, "act/*")
        puppet.finish()
    assert check_tensors(run) == [answer["step"] for answer in answers(run)[:2]]
    assert tt.Reader(run).names(kind="tensor") == ["act/a"]
    assert "not live: it has finished" in refusal("peek", run, "act/a")
    Job(run, config={"run.if_exists": "overwrite"}).recorder.close()
    assert answers(run) == []


def test_set_holds_from_the_step_that_it_names(run):
    with Puppet(run, STATS, pause=0.005) as puppet:
        (answer,) = report("set", run, "listeners", "[{type: tensor, patterns: act/a}]")
        assert command("set", run, "ring.on_full=drop").returncode == 0
        assert puppet.tell("rec.get('ring.on_full')") == "drop"
        puppet.finish()
    step = answer["ranks"][0]["step"]
    steps = check_tensors(run)
    assert steps == list(range(step, steps[-1] + 1))
    assert tt.Reader(run).steps("act/b") == list(range(step))
    assert [(each["subject"], each["outcome"]) for each in answers(run)] == [
        ("listeners", "done"),
        ("ring.on_full", "done"),
    ]


def test_a_bad_request_is_refused_without_the_trainer(run):
    with Puppet(run, STATS) as puppet:
        stop(puppet.process.pid)
        many = json.dumps({"type": "stats", "patterns": [f"name{n}" for n in range(500)]})
        for key, value, complaint in [
            ("ring.on_ful", "drop", "Did you mean ring.on_full?"),
            ("ring.size", "2MiB", "ring.size"),
            ("listeners", "{type: stats}", "has no patterns"),
            ("listeners", "[{", "the value"),
            ("listeners", many, "reach the job"),
        ]:
            assert complaint in refusal("set", run, key, value)
        assert "needs a key and a value" in refusal("set", run, "capture.enabled")
        assert "no WindowListener" in refusal("trigger", run)
        assert "no rank 3" in refusal("trigger", run, "--rank", 3)
    assert {answer["outcome"] for answer in answers(run)} == {"refused"}


def test_only_the_owners_own_files_are_requests(run, tmp_path):
    text = json.dumps({"command": "set", "subject": "capture.enabled", "value": "false"})

    def private_file(name, content=text, mode=0o600):
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(mode)
        return tmp_path / name

    with Puppet(run, STATS, pause=0.005) as puppet:
        folder = run / "rank-0/attempt-0/requests"
        assert folder.stat().st_mode & 0o777 == 0o700
        private_file("open", mode=0o666).rename(folder / "open.json")
        private_file("garbage", "[1,").rename(folder / "garbage.json")
        (folder / "link.json").symlink_to(private_file("target"))
        (folder / "hard.json").hardlink_to(private_file("original"))
        os.mkfifo(folder / "pipe.json", 0o600)
        count = 5
        if os.geteuid() == 0:
            os.chown(private_file("foreign"), 12345, -1)
            (tmp_path / "foreign").rename(folder / "foreign.json")
            count += 1
        wait_until(lambda: not list(folder.iterdir()))
        assert [answer["outcome"] for answer in answers(run)] == ["refused"] * count

        folder.chmod(0o777)
        private_file("sound").rename(folder / "sound.json")
        assert "mode 700" in refusal("set", run, "capture.enabled", "false")
        assert puppet.tell("[job.train(30), rec.flush(), rec.get('capture.enabled')][2]") is True
        folder.chmod(0o700)
        wait_until(lambda: puppet.tell("rec.get('capture.enabled')") is False)


def test_trigger_needs_nothing_of_a_trainer_that_hangs(run):
    config = {"listeners": window(4), "writer.commit_interval": "1h"}
    with Puppet(run, config) as puppet:
        puppet.tell("job.train(20)")
        assert "kept from step 15" in command("trigger", run, "it hangs").stdout
        puppet.tell("job.train(20)")
        puppet.finish()
    assert check_tensors(run) == list(range(15, 23))
    (trigger,) = tt.Reader(run).triggers()
    assert (trigger.source, trigger.reason, trigger.step) == ("command", "it hangs", 19)


def test_requests_wait_for_a_step_in_order_and_outlive_the_writer(run):
    with Puppet(run, STATS) as puppet:
        for request in (["peek", run, "act/a"], ["set", run, "ring.on_full", "drop"]):
            assert "The request stands" in refusal(*request, "--timeout", 0.15)
        writer = writer_of(run)
        stop(writer)
        puppet.tell("job.train(3)")
        kill(writer)
        wait_until(lambda: puppet.tell("job.train(1)") or len(answers(run)) == 2)
        (waiting,) = report("set", run, "capture.enabled", "no", "--timeout", 0, status=2)
        assert waiting["ranks"][0]["outcome"] == "waiting"
        puppet.finish()
    ended(run)
    peek, change, late = answers(run)
    assert check_tensors(run) == [peek["step"]]
    assert peek["step"] < change["step"]
    assert "ended before" in late["message"]
    assert not list(run.rglob("requests"))


def test_every_live_rank_is_asked_unless_one_is_named(run):
    first, second = (Puppet(run, STATS, pause=0.005, rank=rank, world_size=2) for rank in (0, 1))
    with first, second:
        assert [shown["rank"] for shown in report("peek", run, "one")] == [0, 1]
        report("set", run, "ring.on_full", "drop", "--rank", 1)
        assert [each.tell("rec.get('ring.on_full')") for each in (first, second)] == [
            "block",
            "drop",
        ]
        first.finish()
        assert [shown["rank"] for shown in report("peek", run, "one")] == [1]
        assert "rank 0 is not live" in refusal("peek", run, "one", "--rank", 0)
