"""Faults as a program sees them, and the fixture that injects them."""

import pickle

import cudabridge as cb
import numpy as np
import pytest


@pytest.mark.parametrize(
    ("fault", "duration", "cause"),
    [
        ("link-drop", "800 ms", "unexpected-disconnect"),
        ("off-bus", None, "unexpected-disconnect"),
        ("gpu-hang", None, "timeout"),
        ("ecc-error", None, "data-corruption"),
    ],
)
def test_a_fault_is_named_and_then_the_gpu_works_again(egpu, fault, duration, cause):
    old = cb.ones(100)
    egpu.inject(fault, duration)
    with pytest.raises(cb.DeviceLostError, match=cause) as caught:
        (old + old).sum()
    assert pickle.loads(pickle.dumps(caught.value)).cause == cause
    assert cb.ones(5).sum() == 5
    for use in (np.asarray, lambda it: cb.ones(100) + it):
        with pytest.raises(cb.ArrayLostError, match=f"lost .*{cause}"):
            use(old)


def test_a_loop_that_never_sleeps_outlasts_a_long_outage(egpu):
    egpu.inject("link-drop", 20)
    while egpu.time < 30:
        try:
            assert cb.ones(3).sum() == 3
            break
        except cb.FaultError as fault:
            assert fault.cause == "unexpected-disconnect"
    assert 20 < egpu.time < 25


def test_a_gpu_that_has_overheated_stays_away(egpu):
    egpu.inject("thermal-trip", celsius=93)
    egpu.sleep(3)
    for _ in range(3):
        with pytest.raises(cb.DeviceLostError, match="thermal-shutdown"):
            cb.ones(1)


def test_what_the_driver_mends_is_not_seen(egpu):
    egpu.inject("silent-corruption", count=1)
    data = np.arange(100_000)
    np.testing.assert_array_equal(cb.to_device(data), data)


@pytest.mark.egpu(policy={"enable_transparent_recovery": True})
def test_under_transparent_recovery_arrays_survive(egpu):
    array = cb.ones(100) * 2
    egpu.inject("link-drop", for_="800 ms")
    assert (array + 1).sum() == 300 and egpu.time > 0.8


@pytest.mark.egpu("[[fault]]\nkind = 'link-drop'\non = 'launch 2'\nfor = '1 s'", link="tb3")
def test_a_scenario_can_hit_the_middle_of_an_operation(egpu):
    array = cb.ones((300, 300))
    with pytest.raises(cb.DeviceLostError):
        array @ array


@pytest.mark.egpu(gpus=2, gpu="rtx3060")
def test_losing_one_of_two_gpus_spares_the_other(egpu):
    assert (cb.get_device_count(), "3060" in cb.get_device_name(1)) == (2, True)
    first = cb.ones(3)
    cb.set_device(1)
    second = cb.ones(3)
    assert (first.device, second.device) == (0, 1)
    with pytest.raises(ValueError, match="different devices"):
        first + second
    egpu.inject("link-drop", gpu=1)
    with pytest.raises(cb.DeviceLostError):
        second.sum()
    assert first.sum() == 3


def test_a_restart_leaves_nothing_of_the_old_machine(egpu):
    old = cb.ones(3)
    egpu.inject("link-drop")
    egpu.restart(vram="1 GiB")
    new = cb.ones(3) * 2
    with pytest.raises(cb.Error, match="replaced"):
        old.sum()
    del old
    assert (new.sum(), cb.mem_info()[1]) == (6, 1 << 30)


def test_a_misspelt_fault_or_key_is_refused(egpu):
    with pytest.raises(ValueError, match="link-drop"):
        egpu.inject("link-dorp")
    with pytest.raises(ValueError, match="tb4"):
        egpu.restart(link="tb44")
