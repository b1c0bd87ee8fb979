"""A refusal names the option with which the table is read."""

import pytest

from factmesh.errors import Refused
from tests.formats.tables.test_table import rows

CURRENCIES = 'code,size,minor unit / AT,1,2 / BE,2,2 / BT,3,"2,2"'


def test_an_ambiguous_number_names_its_column():
    with pytest.raises(Refused, match="give --text 'minor unit'"):
        rows(CURRENCIES)
    assert rows(CURRENCIES, text=("minor unit",))[-1] == ("BT", "3", "2,2")


def test_a_cell_of_another_type_names_the_option_for_text():
    assert "--text" in rows(CURRENCIES, decimal=".")[-1]


@pytest.mark.parametrize(
    "data", ['"a","b" / "1",5,6 / "2",7,8', '"a","b","c" / "Fiat",5,6,1 / "Opel",7,8,1']
)
def test_row_names_are_refused_once(data):
    with pytest.raises(Refused, match="row names"):
        rows(data)
    assert len(rows(f"name,{data}")) == 2


def test_a_row_of_one_cell():
    assert "has 1 cell and" in rows("a,b / 1,2 / 3 / 4,5")[1]
