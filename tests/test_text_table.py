from hard_bench.text_table import text_table


def test_a_table_that_is_only_padded_reads_as_one_that_rich_lays_out():
    columns, rows = ["model", "模型", "n"], [["a [b]", "", 1], ["🤗 é", "long enough", 1000]]
    assert text_table(columns, rows) == text_table(columns, rows, width=200)
    assert text_table(columns, []) == text_table(columns, [], width=200)
