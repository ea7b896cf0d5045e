"""Running an installed Oldflame where the checkout does not exist."""

import os
import shutil

from tests.support.card import SHOW_PLACEMENT, assert_only_the_card_computed, assert_wholly_on
from tests.support.dependencies import unavailable
from tests.support.launching import K80, answer_of_the_cpu, complete
from tests.support.process import environment, run
from tools import layout
from tools.server import serving

# An empty file system covers it, for the command alone.
COVER = 'cd / && mount -t tmpfs none "$0" && test ! -e "$0/Makefile" && exec "$@"'


def without_checkout(*command):
    prefix = (shutil.which("unshare"), "--map-root-user", "--mount", "sh", "-c", COVER, layout.ROOT)
    tried = run(*prefix, "true", check=False)
    if tried.returncode != 0:
        unavailable(f"this machine cannot hide the checkout: {tried.stderr}")
    return [str(word) for word in (*prefix, *command)]


def plain_path(*folders):
    return os.pathsep.join([*map(str, folders), os.defpath])


def assert_serves(program, model, folder, **variables):
    """The card gives the CPU's answer, and does all of the work."""
    model, stats = shutil.copy(model, folder), folder / "stats.json"
    command = (program, *K80, "serve", "--strict", "--stats", stats, model, "--threads", 1)
    env = environment(OLDFLAME_SHARE_DIR=folder / "share", **variables)
    with serving(without_checkout(*command, *SHOW_PLACEMENT), folder / "log", env) as server:
        text = complete(server)
    assert server.process.returncode == 0
    assert text == answer_of_the_cpu(folder, model)
    assert_wholly_on("k80", server.log())
    assert_only_the_card_computed(stats)
