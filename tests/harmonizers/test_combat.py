import numpy as np
import pytest

from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import FeatureSet
from tests.consortium import column_names, consortium, embeddings, one, people
from tests.oracles import pooled_combat, training


def harmonize(out, frame, x, **settings):
    group = consortium(out, frame, x, analyses=["permanova"], **settings)
    return group.run(), group.harmonized(frame)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1, 1e6)])
def test_equals_neurocombat(tmp_path, rng, scale, offset):
    frame = people(rng)
    x = embeddings(rng, frame) * scale + offset
    error = harmonize(tmp_path, frame, x)[1] - pooled_combat(x, frame, training(frame))
    assert np.abs(error / x.std(axis=0)).max() < 1e-6


def test_files_keep_the_input_order_of_columns(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame)
    names = tuple(rng.permutation(column_names(x)).tolist())
    _, harmonized = harmonize(tmp_path, frame, FeatureSet(tuple(frame.participant_id), names, x))
    assert next(tmp_path.glob("*/harmonized/x_combat.tsv")).read_text().split("\n")[0].split("\t")[1:] == list(names)
    np.testing.assert_allclose(harmonized, pooled_combat(x, frame, training(frame)), atol=1e-6)


def test_constant_features_are_restored_and_move_nothing(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame)
    padded = np.column_stack([x, np.tile([0, 0.1, -7e5] * 20, (len(x), 1))])
    plain, padded_group = consortium(tmp_path / "a", frame, x).run(), consortium(tmp_path / "b", frame, padded)
    results, harmonized = padded_group.run_and_report(), padded_group.harmonized(frame)
    assert (harmonized[:, 30:] == padded[:, 30:]).all()
    np.testing.assert_allclose(harmonized[:, :30], pooled_combat(x, frame, training(frame)), atol=1e-6)
    for name, column in (("permanova", "pseudo_f"), ("permanova", "p_value"), ("classifiers", "accuracy")):
        assert [row[column] for row in results.tables[name]] == pytest.approx(
            [row[column] for row in plain.tables[name]]
        )
    assert any(note.code == "combat_constant_features" and "60" in note.text for note in results.coded_notes)
    assert "f00030, f00031" in (tmp_path / "b" / "node-0" / "report.html").read_text()


def test_one_feature_gets_plain_location_and_scale(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame, 1)
    group = consortium(tmp_path, frame, x)
    results = group.run()
    with pytest.warns(RuntimeWarning):
        expected = pooled_combat(x, frame, training(frame), eb=False)
    np.testing.assert_allclose(group.harmonized(frame), expected, atol=1e-6)
    assert "combat_one_feature" in [note.code for note in results.coded_notes]
    assert "few_components" in [note.code for note in results.coded_notes]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda f: f.site.str[1].astype(float), "extra does not vary within"),
        (lambda f: f.age * 12, "age, extra are collinear"),
    ],
)
def test_confounded_covariates_are_refused_by_name(tmp_path, rng, extra, message):
    frame = people(rng).assign(extra=extra)
    with pytest.raises(InputError, match=message):
        harmonize(tmp_path, frame, embeddings(rng, frame), covariates=["age", "sex", "extra"])


def test_a_level_that_nobody_has_is_no_obstacle(tmp_path, rng):
    frame = people(rng).assign(sex="M")
    x = embeddings(rng, frame)
    variables = {"age": {}, "sex": {"levels": ["F", "M"]}}
    with_sex = harmonize(tmp_path / "a", frame, x, variables=variables)[1]
    np.testing.assert_allclose(with_sex, harmonize(tmp_path / "b", frame, x, covariates=["age"])[1], atol=1e-12)


@pytest.mark.parametrize("size", [1, 3])
def test_a_tiny_site_sits_out_and_the_rest_is_as_without_it(tmp_path, rng, size):
    frame = people(rng, (40, 47, 53, size))
    x, kept = embeddings(rng, frame), frame.site != "S3"
    group = consortium(tmp_path, frame, x)
    results, rest = group.run(), frame[kept]
    assert (
        results.n_participants
        == kept.sum()
        == one(results, "permanova", rows="all", term="site", adjusted_for="none").n
    )
    assert any(note.startswith("S3 sits out") for note in results.notes)
    assert not (tmp_path / "node-3" / "harmonized").exists()
    np.testing.assert_allclose(group.harmonized(rest), pooled_combat(x[kept], rest, training(rest)), atol=1e-6)
