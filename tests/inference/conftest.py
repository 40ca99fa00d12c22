import numpy as np
import pytest


def _delta_errors(log_likelihood, entries, at, h=1e-4):
    """Of `entries(u)`, from the inverse Hessian of `log_likelihood(u)`."""
    steps = h * np.eye(len(at))

    def second(a, b):
        return sum(i * j * log_likelihood(at + i * a + j * b) for i in (1, -1) for j in (1, -1)) / (4 * h * h)

    hessian = np.array([[second(a, b) for a in steps] for b in steps])
    jacobian = np.array([(entries(at + a) - entries(at - a)) / (2 * h) for a in steps])
    return np.sqrt(np.diag(jacobian.T @ np.linalg.inv(-hessian) @ jacobian))


@pytest.fixture
def delta_errors():
    return _delta_errors
