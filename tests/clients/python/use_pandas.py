"""pandas, which hands a gs:// URL to pyarrow or to gcsfs."""

import pandas as pd


def write_table(url, rows, label):
    pd.DataFrame({"id": range(int(rows)), "label": label}).to_parquet(url, row_group_size=50_000)


def summarise(url, first_id):
    table = pd.read_parquet(url, filters=[("id", ">=", int(first_id))])
    return {"id_sum": int(table["id"].sum()), "labels": sorted(table["label"].unique())}
