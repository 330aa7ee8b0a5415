"""An administrator installs a pool, and a user's queue joins it with nothing to type."""

import json

from guest import USER


def test_an_installed_pool_runs_as_its_own_account_and_every_queue_joins_it(guest):
    guest.ssh("mkdir -p /etc/obit; echo 'gpus = 2' >/etc/obit/pool.toml; obit pool install", "root")
    try:
        assert (
            guest.ssh("ps -o user:20= $(systemctl show --value -p MainPID obit-pool)")
            == "obit-pool"
        )
        script = "obit submit --gpus 2 python3 train.py a; until [ -s a ]; do sleep .2; done"
        guest.ssh(script)
        guest.ssh("systemctl restart obit-pool", "root")
        status = guest.ssh("until obit pool status --json 2>/dev/null; do sleep .2; done")
        assert [(one["user"], one["devices"]) for one in json.loads(status)["leases"]] == [
            (USER, [0, 1])
        ]
    finally:
        guest.ssh("obit pool uninstall", "root")
    guest.ssh("touch finish; obit wait 1 $(obit submit true)")
