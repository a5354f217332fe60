"""Every way of native/crc32c.h that this processor can run, not only the one that it would choose."""

import ctypes
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from crc32c import crc32c

from shardmill import native

# From the newest instructions to the oldest; without them all, the tables are left.
SWITCHES = ("crc_has_widest", "crc_has_wide", "crc_has_multiply", "crc_has_instruction")
PROGRAM = f"""
#include "crc32c.h"
void start(int switched_off) {{
    crc_init();
#ifdef CRC_FOLDS
    int *switches[] = {{&{", &".join(SWITCHES)}}};
    while (switched_off--) *switches[switched_off] = 0;
#endif
}}
int agrees(uint32_t before, const uint8_t *p, int n, uint32_t own, uint32_t after) {{
    return crc_extend(before, p, n) == after && crc_join(before, p, n, own) == after;
}}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    path = tmp_path_factory.mktemp("crc") / "crc.so"
    command = ["cc", "-O2", "-shared", "-fPIC", "-I", Path(native.__file__).parent, "-xc", "-", "-o", path]
    subprocess.run(command, input=PROGRAM, text=True, check=True)
    return ctypes.CDLL(str(path))


@pytest.mark.parametrize("switched_off", range(len(SWITCHES) + 1))
def test_each_gives_the_same_checksum(library, switched_off):
    library.start(switched_off)
    rng = random.Random(0)
    for size in [*range(1800), *range(8100, 8300), 70_001]:
        data, before = rng.randbytes(size), rng.getrandbits(32)
        own, after = ctypes.c_uint32(crc32c(data)), ctypes.c_uint32(crc32c(data, before))
        assert library.agrees(ctypes.c_uint32(before), data, size, own, after), size
