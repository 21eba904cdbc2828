import pytest

from fedaudit.errors import InputError
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled


def test_a_whole_site_with_another_task_is_refused(tmp_path):
    lines = ["participant_id,site,age,sex,diagnosis"]
    for number in range(90):
        site = "ABC"[number // 30]
        lines.append(f"{number},{site},{20 + number % 7},{'FM'[number % 2]},{('control', 'patient')[number // 2 % 2]}")
        (tmp_path / f"sub-{number}_task-{'nback' if site == 'C' else 'rest'}.tsv").touch()
    (tmp_path / "p.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"different kinds \(task-nback, task-rest\)"):
        partition_by_site(Pooled(tmp_path / "p.csv", f"{tmp_path}/{{id}}_*.tsv"), print)
