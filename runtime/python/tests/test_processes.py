"""Threads, forks, signals and exits."""

from concurrent.futures import ThreadPoolExecutor

import cudabridge as cb
import numpy as np

SPIN = """
        cb.init()
        spin = cb.Kernel('''.version 7.0\\n.target sm_75\\n.address_size 64
            .entry spin() { again: bra again; }''')
"""


def test_threads_share_arrays():
    shared = cb.to_device(np.arange(1000))

    def work(number):
        return [(shared * number + step).sum() for step in range(10)]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(8)))
    assert results == [[499_500 * n + 1000 * step for step in range(10)] for n in range(8)]


def test_another_thread_runs_during_an_endless_kernel_and_ctrl_c_ends_the_wait(python):
    program = """
        import os, signal, threading
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            spin(grid=1, block=1)
        except KeyboardInterrupt:
            cb.shutdown()
        cb.init()
        print(cb.ones(3).sum())
    """
    assert python(SPIN + program).stdout.endswith("3.0\n")


def test_a_program_exits_quietly_with_arrays_alive_and_a_thread_waiting(python):
    program = """
        import threading, time
        kept = cb.ones(10)
        threading.Thread(target=spin, kwargs={"grid": 1, "block": 1}, daemon=True).start()
        time.sleep(0.1)
    """
    assert python(SPIN + program).stderr == ""


def test_a_forked_child_makes_its_own_arrays_and_leaves_its_parents_alone(python):
    program = """
        import multiprocessing
        cb.init()
        parents = cb.ones(300_000) * 2

        def work(given):
            try:
                parents.sum()
            except cb.Error as error:
                assert "parent" in str(error)
                parents.free()
            return (cb.ones(300_000) * given).sum()

        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            print(pool.map(work, [3, cb.to_device([4])]), parents.sum())
    """
    assert python(program).stdout.endswith("[900000.0, 1200000.0] 600000.0\n")
