"""Watch a run with a hook of your own: this one keeps a table of the scores.

usage: python examples/custom_hook.py DATA RUN [EPOCHS]     (`foveal demo` generates data to try it on)
"""

import csv
import sys

import foveal


class ScoreTable(foveal.Hook):
    def on_start(self, run, settings, step):
        self.file = run / "scores.csv"

    def on_evaluation(self, metrics, step, is_best):
        with self.file.open("a", newline="") as table:
            csv.writer(table).writerow([step, metrics["bbox"]["AP"], "best" if is_best else ""])

    def on_end(self, finished):
        print(f"The run {'finished' if finished else 'stopped'}; its scores are in {self.file}.")


def main(data, run, epochs="30"):
    foveal.train(data, out=run, model="yolox-nano", weights="none", size=128, epochs=int(epochs), hooks=[ScoreTable()])


if __name__ == "__main__":
    main(*sys.argv[1:])
