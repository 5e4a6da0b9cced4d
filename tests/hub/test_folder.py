import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hard_bench.hub import folder


def stored_groups(workspace, sizes):
    rng = np.random.default_rng(0)
    table = pa.table({"image": [{"bytes": rng.bytes(size), "path": "a"} for size in sizes]})
    file = pq.ParquetFile(workspace.path_of(folder.store_table(workspace, "t", "train", [table])))
    assert file.read() == table
    return [file.metadata.row_group(at) for at in range(file.num_row_groups)]


def test_row_groups_stay_small_enough_for_the_viewer_where_large_images_bunch(
    workspace, monkeypatch
):
    monkeypatch.setattr(folder, "_BYTES_PER_GROUP", 100_000)
    groups = stored_groups(workspace, [10] * 1500 + [3000] * 100)
    assert 30_000 < max(group.total_byte_size for group in groups) <= 100_000


def test_small_rows_keep_groups_of_a_thousand_and_so_their_files_names(workspace):
    assert [group.num_rows for group in stored_groups(workspace, [10] * 2100)] == [1000, 1000, 100]
