"""The package's helpers: places, shards and checkpoints."""

from conftest import needs
from python_job import program, python

PLACE = """
    import muster

    place = [muster.rank(), muster.local_rank(), muster.world_size(), muster.attempt()]
    report(place=place, is_distributed=muster.is_distributed(), sampler=muster.sampler_kwargs())
"""


def test_a_worker_knows_its_place_and_a_plain_process_is_alone(muster):
    assert python(muster, PLACE).results == [
        {
            "rank": 0,
            "place": [0, 0, 1, 0],
            "is_distributed": False,
            "sampler": {"num_replicas": 1, "rank": 0},
        }
    ]
    assert muster("run", "-n", 3, program(muster, PLACE)).exited(0).results[2] == {
        "rank": 2,
        "place": [2, 2, 3, 0],
        "is_distributed": True,
        "sampler": {"num_replicas": 3, "rank": 2},
    }


def test_importing_the_package_imports_next_to_nothing(muster):
    source = """
        import importlib
        before = set(sys.modules)
        import muster
        report(new=sorted(set(sys.modules) - before - {"__future__"}))
        assert all(hasattr(muster, name) for name in muster.__all__)
    """
    assert python(muster, source).results[0]["new"] == ["muster", "muster._errors", "muster._place"]


def test_shards_are_equal_unless_every_item_must_count_once(muster):
    source = """
        import muster

        def share(items, **options):
            return "".join(muster.shard(items, **options))

        try:
            muster.shard(iter("abc"))
        except TypeError as error:
            report(
                pad=share("abcdefg"),
                drop=share("abcdefg", remainder="drop"),
                keep=share("abcdefg", remainder="keep"),
                few=share("a") + share(""),
                refusal=str(error),
            )
    """
    rows = muster("run", "-n", 3, program(muster, source)).exited(0).results
    assert [[row[key] for row in rows] for key in ("pad", "drop", "keep", "few")] == [
        ["adg", "bea", "cfb"],
        ["ad", "be", "cf"],
        ["adg", "be", "cf"],
        ["a", "a", "a"],
    ]
    assert "has no length" in rows[0]["refusal"]


def test_one_rank_saves_and_removes_and_all_see_it_done(muster):
    source = """
        import muster

        def slowly(obj, file):
            time.sleep(0.2)
            file.write(obj.encode())

        muster.save(f"rank {muster.rank()}", "out/deep/last", writer=slowly)
        muster.save(b"raw", "out/bytes")
        seen = [open("out/deep/last").read(), open("out/bytes").read()]
        for path in "out/deep/", "out/bytes", "out/never":
            muster.remove(path)
        report(seen=seen, left=os.listdir("out"))
    """
    rows = muster("run", "-n", 2, program(muster, source)).exited(0).results
    assert rows == [{"rank": rank, "seen": ["rank 0", "raw"], "left": []} for rank in (0, 1)]


def test_a_failed_save_raises_on_every_rank_and_keeps_the_old_file(muster):
    source = """
        import muster

        def half(obj, file):
            file.write(b"ne")
            raise OSError("disk is full")

        muster.save(b"old", "out/last")
        try:
            muster.save(b"new", "out/last", writer=half)
        except Exception as error:
            report(said=repr(error), files=os.listdir("out"), kept=open("out/last").read())
    """
    first, second = muster("run", "-n", 2, program(muster, source)).exited(0).results
    assert first == {"rank": 0, "said": "OSError('disk is full')", "files": ["last"], "kept": "old"}
    assert "rank 0 could not save the checkpoint: OSError: disk is full" in second["said"]


def test_finish_holds_rank_0_until_the_others_have_exited_or_its_time_is_up(muster):
    source = """
        import muster

        if muster.rank() == 0:
            muster.finish(timeout=0.1)
            touch("waited")
            muster.finish()
            print(os.path.exists("leaving"))
        else:
            muster.finish()
            wait_for("waited")
            time.sleep(0.3)
            touch("leaving")
    """
    run = muster("run", "-n", 2, program(muster, source)).exited(0)
    assert run.stdout == "[0] True\n"
    assert run.stderr.count("it waits no longer") == 1


@needs("torch")
def test_torch_takes_shards_and_reads_checkpoints_whose_tensors_were_elsewhere(muster):
    source = """
        import torch, muster
        from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

        class Elsewhere(torch.Tensor):
            '''Stands in for a tensor on an accelerator.'''
            device = torch.device("cuda", 1)
            def cpu(self):
                return self.as_subclass(torch.Tensor)

        def work():
            data = TensorDataset(torch.arange(5))
            sampler = DistributedSampler(data, shuffle=False, **muster.sampler_kwargs())
            ours = [int(item) for item, in DataLoader(muster.shard(data))]
            assert ours == list(sampler), ours
            state = {"deep": [torch.ones(2).as_subclass(Elsewhere)], "rank": muster.rank()}
            muster.save(state, "last.pt")
            return state

        returned = muster.spawn(work, nprocs=2, start_method="fork")
        for state in returned, torch.load("last.pt", weights_only=True):
            (tensor,) = state["deep"]
            assert (state["rank"], tensor.device.type, tensor.tolist()) == (0, "cpu", [1, 1])
    """
    python(muster, source)
