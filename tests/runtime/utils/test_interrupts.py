import os
import signal

import pytest

from runtime.utils.interrupts import defer_interrupts


@pytest.fixture(autouse=True)
def default_sigint_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("signal_count", [1, 2])
def test_first_signal_is_deferred_and_second_raises_immediately(signal_count):
    calls, finished = [], False
    with pytest.raises(KeyboardInterrupt), defer_interrupts(lambda: calls.append(None)):
        for _ in range(signal_count):
            os.kill(os.getpid(), signal.SIGINT)
            assert len(calls) == 1
        finished = True
    assert finished == (signal_count == 1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
