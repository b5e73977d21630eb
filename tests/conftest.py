import asyncio
import inspect
import os
import shutil

import pytest
from hypothesis import settings

from simnet import run_virtual

settings.register_profile("steady", deadline=None, derandomize=True, database=None)
settings.load_profile("steady")


class Clock:
    """A clock that moves only when a test moves it."""

    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def program():
    """Finds an outside program. Without it a test skips, or fails under CI."""

    def find(name):
        path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each async test on a loop of its own, virtual if so marked, and fails it for a leak."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None

    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}

    async def checked(limit=None):
        async with asyncio.timeout(limit):
            await test(**arguments)
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}, "the test left tasks behind"

    if pyfuncitem.get_closest_marker("virtual"):
        run_virtual(checked())
    else:
        asyncio.run(checked(limit=60))
    return True
