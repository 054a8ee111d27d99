"""A transform in Arrow: it drops the rows without an age, and adds a column."""

import pathlib

import gin
import pyarrow as pa
import pyarrow.compute as pc

import input_gen as ig


@gin.configurable
class AgeGroup(ig.Transform):
    def __init__(self, years: int = 10) -> None:
        super().__init__()
        self.years = years

    def apply(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        rows = rows.filter(rows["age"].is_valid())
        return rows.append_column("age_group", pc.divide(rows["age"], self.years))


if __name__ == "__main__":
    pathlib.Path("people.csv").write_text("age,buys\n34,1\n,0\n58,0\n")
    generator = ig.TableInputGenerator("people.csv", label_keys="buys", transforms=[AgeGroup()])
    features, labels = next(generator.batches("eval"))
    print(features["age_group"].tolist(), labels.tolist())
