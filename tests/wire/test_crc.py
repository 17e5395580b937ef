import subprocess
import sys

from crcmod.predefined import mkCrcFun
from hypothesis import given
from hypothesis import strategies as st

from ckptcodec.wire import crc
from tests.helpers import GOLDEN
from tests.samples import noise

second_opinion = mkCrcFun("crc-32c")


def test_the_standard_check_value():
    assert crc.extend(b"123456789", 0) == 0xE3069283


@given(st.binary(max_size=600), st.binary(max_size=600))
def test_extending_and_combining_agree_with_crcmod(first, second):
    wanted = second_opinion(first + second)
    assert crc.extend(memoryview(second), crc.extend(first, 0)) == wanted
    assert crc.combine(crc.extend(first, 0), crc.extend(second, 0), len(second)) == wanted


def test_long_runs_agree_with_crcmod():
    data = noise("uint8", (3_000_001,)).tobytes()
    halves = crc.extend(data[:77], 0), crc.extend(data[77:], 0)
    assert crc.extend(data, 0) == crc.combine(*halves, len(data) - 77) == second_opinion(data)


def test_files_are_read_without_fastcrc():
    program = (
        "import sys; sys.modules['fastcrc'] = None; import ckptcodec;"
        "print(ckptcodec.load(sys.argv[1])['grid'].sum(), 'crcmod' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, GOLDEN / "v3-slices"])
    assert output.split() == [b"1128.0", b"True"]
