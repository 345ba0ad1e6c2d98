import gc
import os

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.problems import make_problem

settings.register_profile("quick", max_examples=15, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Workers that each use every core would crawl. The variable is for their child processes.
os.environ["OMP_NUM_THREADS"] = "1"
threadpool_limits(1)
torch.set_num_threads(1)
# Imports and ONNX exports make millions of objects, which would be scanned again and again.
gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def problem():
    return make_problem()


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)
