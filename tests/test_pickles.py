import io

from smoothcert.pickles import read_pickle


def test_a_damaged_name_is_read_as_text_without_a_warning():
    assert read_pickle(io.BytesIO(b"\x80\x02ctorch\n\\damaged\n.")).path == "torch.\\damaged"
