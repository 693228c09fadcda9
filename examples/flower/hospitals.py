"""A Flower app. The server sends a start file to the hospitals, and merges what comes back."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

import keras_shift as ks
from keras_shift import flower

client = flower.client_app()
server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    start = flower.packed(ks.TabularModel.load(str(config["start"])))
    sites, in_turn = int(config["sites"]), bool(config["in-turn"])
    strategy = flower.Sites(sites, in_turn=in_turn)
    result = strategy.start(grid, start, num_rounds=sites if in_turn else 1, timeout=3600)
    flower.unpacked(result.arrays).save(str(config["out"]))
