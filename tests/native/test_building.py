"""The compiler and the cache. Each process here is new, as a user's next run is."""

import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import minichain
from minichain import info
from minichain.native import stretches
from minichain.native.c import cache, compiler
from tests.native.support import check_native, fused, left_to_numpy, needs_compiler

pytestmark = [needs_compiler, pytest.mark.skipif(os.name != "posix", reason="uses sh and modes")]

SCRIPT = """
import numpy as np, minichain
f = minichain.jit(lambda x: x * x + 1, fuse=True)
print([f(np.array(3.0)).item() for _ in range(3)][-1], "Native" in f.program())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, as a new process would find it."""
    monkeypatch.setenv("MINICHAIN_CACHE", str(tmp_path / "my cache"))
    monkeypatch.setattr(cache, "_loaded", {})
    monkeypatch.setattr(stretches, "_warned", set())
    return tmp_path / "my cache" / "native"


def use_compiler(tmp_path, monkeypatch, before_building):
    """Make CC a script that runs a shell command before each build."""
    path = tmp_path / "my cc"
    path.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) {before_building};; esac\nexec cc "$@"\n')
    path.chmod(0o700)
    monkeypatch.setenv("CC", f"'{path}'")


@pytest.fixture
def builds(tmp_path, monkeypatch):
    log = tmp_path / "builds"
    log.touch()
    use_compiler(tmp_path, monkeypatch, f"echo >> '{log}'")
    return lambda: len(log.read_text())


def start():
    command = [sys.executable, "-W", "error", "-c", SCRIPT]
    root = Path(minichain.__file__).parents[1]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=root)


def succeeds(process):
    return process.communicate()[0] == "10.0 True\n"


def square(number=1):
    cache._loaded.clear()
    check_native(lambda x: x * x + number, np.arange(3.0))


def test_two_processes_build_at_once_and_a_third_needs_no_compiler(folder, builds):
    assert all(map(succeeds, [start(), start()]))
    before = builds()
    assert succeeds(start()) and builds() == before > 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())} == {0o700}


@pytest.mark.parametrize("damage", ["cut short", "a flipped bit", "empty", "open to others"])
def test_a_damaged_entry_is_built_again(folder, builds, damage):
    square()
    (path,) = folder.iterdir()
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= damage == "a flipped bit"
    path.unlink()  # this process has it loaded
    path.write_bytes({"cut short": data[:5000], "empty": b""}.get(damage, data))
    path.chmod(0o777 if damage == "open to others" else 0o700)
    square(), square()
    assert builds() == 2 and len([*folder.iterdir()]) == 1


def test_a_killed_build_leaves_nothing_that_is_used_and_is_swept_up(folder, tmp_path, monkeypatch):
    flag = tmp_path / "killed"
    use_compiler(
        tmp_path, monkeypatch, f"[ -e '{flag}' ] || {{ touch '{flag}'; kill -9 $PPID; exit; }}"
    )
    assert not succeeds(start())
    (left,) = folder.iterdir()
    assert succeeds(start()) and left.exists()  # another process might still be working there
    os.utime(left, (0, 0))
    square()
    assert not left.exists()


def test_the_key_has_the_source_the_flags_and_the_processor(folder, monkeypatch):
    found, source = compiler.find_compiler(), '#include "minichain.h"\nint run() { return 0; }\n'
    other_flags = found._replace(command=[*found.command, "-O1"])
    other_processor = found._replace(macros=found.macros + "#define __AVX1024__ 1\n")
    for text, each in (source, found), (source, other_flags), (source, other_processor):
        cache.library_for(text, each), cache.library_for(text + " \n", each)
    assert len([*folder.iterdir()]) == 6


def test_the_entries_used_longest_ago_make_room_and_other_files_stay(folder, builds, monkeypatch):
    square(1), square(2)
    monkeypatch.setattr(cache, "MAX_BYTES", 1.25 * sum(p.stat().st_size for p in folder.iterdir()))
    (folder / "mine.so").write_bytes(bytes(10**6))
    for path in folder.iterdir():
        os.utime(path, (time.time() - 100,) * 2)
    square(1), square(3), square(1)
    assert builds() == 3 and len([*folder.iterdir()]) == 3 and (folder / "mine.so").exists()
    square(2)
    assert builds() == 4


@pytest.mark.parametrize("obstacle", ["open to others", "a file"])
def test_a_folder_that_is_not_private_is_not_used(folder, builds, obstacle):
    folder.parent.mkdir()
    folder.touch() if obstacle == "a file" else (folder.mkdir(), folder.chmod(0o777))
    square(), square()
    assert builds() == 2 and (folder.is_file() or not [*folder.iterdir()])
    assert "not kept" in info.report()


@pytest.mark.parametrize("setting", ["no-such-compiler", "false", "true", "cc --no-such-flag", "'"])
def test_without_a_compiler_one_warning_says_how_to_get_one(folder, monkeypatch, setting):
    monkeypatch.setenv("CC", setting)
    with pytest.warns(RuntimeWarning, match="runs on NumPy.*apt install gcc") as caught:
        for n in 2, 3:
            compiled = fused(lambda x: x * x, np.full(n, 3.0))
            assert compiled(np.full(n, 2.0)).array.tolist() == [4] * n
    assert [warning.filename for warning in caught] == [__file__]
    assert left_to_numpy(compiled) == {"mul": "on NumPy: there is no C compiler"}
    assert "C compiler     none" in info.report()


def test_a_failed_build_is_reported_and_numpy_does_the_work(folder, tmp_path, monkeypatch):
    use_compiler(tmp_path, monkeypatch, "echo 'fatal error: math.h is missing' >&2; exit 1")
    compiled = fused(lambda x: x * x, np.ones(2))
    with pytest.warns(RuntimeWarning, match="failed: fatal error: math.h is missing"):
        assert compiled(np.full(2, 3.0)).array.tolist() == [9, 9]
    assert not [*folder.iterdir()]


def test_info_names_the_compiler_and_no_flag_changes_results():
    found = compiler.find_compiler()
    assert found.name in info.report() and found.name.split()[0] in ("gcc", "clang")
    assert not any("fast" in flag or "unsafe" in flag for flag in found.command)


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_fast_math_in_cc_is_refused(monkeypatch, flag):
    monkeypatch.setenv("CC", f"cc {flag}")
    with pytest.raises(compiler.NoCompiler, match="fast math"):
        compiler.find_compiler()
