"""Without numba's compiler, or its private parts, every fit gives the same answer."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import json, logging, sys
logging.basicConfig()
{}
import numpy as np, emfit

rng = np.random.default_rng(0)
many = rng.normal(5.0 * rng.integers(2, size=(20_000, 1)), size=(20_000, 2))
series = rng.normal(4.0 * (np.arange(120) // 15 % 2))
mixture, chain = emfit.gmm(many, 2, starts=1), emfit.hmm(series, 2, family="gaussian", starts=2)
figures = [mixture.log_likelihood, chain.log_likelihood, *chain.predict(series), *np.ravel(chain.sample(20, seed=1))]
print(json.dumps([float(figure) for figure in figures]), "emfit.kernels.simd" in sys.modules, sep="\\n")
"""


def run(prelude="", **environment):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", PROGRAM.format(prelude)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures, vectors = done.stdout.splitlines()
    return json.loads(figures), vectors == "True", done.stderr


@pytest.fixture(scope="module")
def usual():
    figures, vectors, _ = run()
    assert vectors
    return pytest.approx(figures, rel=1e-6)


def test_with_the_compiler_switched_off(usual):
    assert run(NUMBA_DISABLE_JIT="1")[:2] == (usual, False)


def test_with_a_numba_whose_private_parts_have_changed(usual):
    figures, vectors, said = run('import numba; sys.modules["numba.misc.appdirs"] = None; del numba.misc.appdirs')
    assert (figures, vectors) == (usual, False)
    assert "Using slower, plain loops" in said
