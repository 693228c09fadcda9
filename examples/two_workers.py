"""Train through fragments on two worker processes of this machine.

Run without `TF_CONFIG`, this file starts itself twice. On a real cluster, set `TF_CONFIG` on each
machine and run `work` there.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile


def work(backup_dir: str) -> None:
    import keras
    import tensorflow as tf

    import keras_shift as ks

    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # before any other TensorFlow op

    # Every worker holds the same rows.
    data = ks.data.load("wdbc")
    splits = [each.split(validation=0) for each in ks.data.fragment(data, "shifted", 3)]
    trains, _, tests = zip(*splits, strict=True)
    scaler = ks.data.Scaler().fit(trains[0].x)
    fragments = [(scaler.transform(train.x), train.y) for train in trains]

    with strategy.scope():
        model = ks.FisherModel(ks.networks.mlp(data.x.shape[1], 2), seed=0)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
    model.fit_fragments(fragments, epochs=5, batch_size=32, backup_dir=backup_dir, verbose=0)

    scores = [model.evaluate(scaler.transform(t.x), t.y, verbose=0)[1] for t in tests]
    worker = strategy.cluster_resolver.task_id
    print(f"Worker {worker}, accuracy by fragment: {', '.join(f'{s:.0%}' for s in scores)}")


def launch() -> int:
    with socket.socket() as first, socket.socket() as second:  # two free ports
        for listener in (first, second):
            listener.bind(("localhost", 0))
        cluster = {"worker": [f"localhost:{each.getsockname()[1]}" for each in (first, second)]}
    with tempfile.TemporaryDirectory() as backup_dir:
        workers = []
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = os.environ | {"TF_CONFIG": config, "CUDA_VISIBLE_DEVICES": ""}
            workers.append(
                subprocess.Popen([sys.executable, __file__, backup_dir], env=environment)
            )
        return max(abs(worker.wait()) for worker in workers)


if __name__ == "__main__":
    if "TF_CONFIG" in os.environ:
        work(sys.argv[1])
    else:
        sys.exit(launch())
