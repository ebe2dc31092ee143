import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpo.config import yaml_files
from hpo.schemas.limits import Limits
from hpo.service.context import Context
from hpo.service.planning import check_spec, draft_study
from trials.common.errors import InputError

HEAD = "name: a\ntask: {kind: market, dataset: planted}\n"
OWN = "name: a\ntask: {kind: external}\nagent: none\n"
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


def checked(text, tmp_path):
    content = text if isinstance(text, bytes) else text.encode()
    written = yaml_files.parse(content, Limits(), "study.yaml")
    plan = draft_study(written, Context(tmp_path), tmp_path).plan
    return plan.spec, plan.space


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + "budget: {trails: 3}", "budget.trails is not a known key. Did you mean 'trials'"),
        ("name: a\ntask: {kind: market, datset: x}", "task.datset .* Did you mean 'dataset'"),
        ("name: a\ntask: {kind: markt}", "task.kind is 'markt'. Did you mean 'market'"),
        ("name: a", "task is missing"),
        (HEAD + "budget: 0", "budget is 0. Give it keys and values"),
        ("name: <script>alert(1)</script>\ntask: {kind: external}", "name is '<script>"),
        ("name: =SUM(1)\ntask: {kind: external}", "name is '=SUM"),
        (f"name: {'x' * 101}\ntask: {{kind: external}}", "limit of 100"),
        (HEAD + "space: {gamma: {low: 0.99, high: 0.9}}", "space.gamma is an empty range"),
        (HEAD + "space: {gamma: 1.5}", "space.gamma is 1.5. .* at most 1"),
        (HEAD + "space: {gama: 0.9}", "Did you mean 'gamma'.*agent: none"),
        (HEAD + "space: {value_head: {choices: []}}", "space.value_head.choices is empty"),
        (HEAD + "space: {value_head: c52}", "space.value_head has 'c52'. Did you mean 'c51'"),
        (HEAD + "space: {batch_size: 1.5}", "whole number"),
        (HEAD + "space: {warmup_ratio: {log: true}}", "space.warmup_ratio.low is 0.*log scale"),
        (HEAD + "space: {v_min: 2}", "v_min below v_max"),
        (HEAD + "space: {dueling_hidden_dim: 100000000}", "dueling_hidden_dim.* GB of memory"),
        (HEAD + "budget: {trials: 100001}", "limit of 100,000"),
        (HEAD + "budget: {trials: yes}", "budget.trials is True"),
        (HEAD + "budget: {time: soon}", "budget.time is 'soon'"),
        (HEAD + "budget: {time: .inf}", "budget.time is inf"),
        (HEAD + "training: {steps: 10}", "training.steps is 10"),
        (HEAD + "name: b", "line 3 gives the key 'name' a second time"),
        (HEAD + "space: [", "line 3"),
        (HEAD + "x: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (HEAD + "x: " + "[" * 40 + "]" * 40, "32 levels"),
        (HEAD + "x: " + "[" * 5_000, "32 levels"),
        (HEAD + "x: &x [*x]", "32 levels"),
        (HEAD + "#" * 1_000_000, "1,000,000 bytes"),
        (BOMB, "aliases expanded"),
        (OWN, "nothing to search"),
        (OWN + "space: {x: {low: 1}}", "space.x needs low and high"),
        (
            OWN + "space: {x: {choices: [1, 2], active_when: {y: [1]}}}",
            "'y', which is no dimension",
        ),
        (OWN + "space: {x: {choices: [1, 2], active_when: {x: [1]}}}", "circle"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_fix(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        checked(text, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_be_typed_as_people_type(tmp_path, encoding):
    text = (
        "name: 2024-01-31\ntask:\n\tkind: Market\n\tdataset: planted\n"
        "space:\n\tlearning_rate: 1e-4\n\tvalue_head: C51\n\tuse_per: no\n"
        "budget:\n\ttime: 1h 30 min\ntraining:\n\tsteps: 100_000\nsearch:\n"
    )
    spec, space = checked(text.replace("\n", "\r\n").encode(encoding), tmp_path)
    params = space.configure()
    assert (spec.name, spec.budget.time, spec.training.steps) == ("2024-01-31", 5_400, 100_000)
    assert (params["learning_rate"], params["value_head"], params["use_per"]) == (
        1e-4,
        "c51",
        False,
    )
    assert "per_alpha" not in params
    assert "num_atoms" in params


def test_narrowing_a_range_keeps_its_scale_and_moves_the_default_inside(tmp_path):
    _, space = checked(
        HEAD + "space: {learning_rate: {high: 2e-4}, num_atoms: {low: 11, high: 31}}", tmp_path
    )
    rate, atoms = space.by_name["learning_rate"], space.by_name["num_atoms"]
    assert (rate.log, rate.default, rate.low) == (True, 2e-4, 1e-5)
    assert (atoms.step, atoms.default) == (None, 31)


VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 3, 10**30, 0.5, 1e200, "", "x", "c51", "int"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["low", "high", "log", "step", "choices", "default", "type", "active_when", "gamma"]
            ),
            inner,
        )
    ),
    max_leaves=6,
)


@given(
    name=st.sampled_from(["gamma", "batch_size", "value_head", "use_per"]),
    entry=VALUES,
    own=st.booleans(),
)
def test_any_space_entry_gives_a_usable_space_or_a_plain_error(tmp_path_factory, name, entry, own):
    written = yaml_files.parse((OWN if own else HEAD).encode(), Limits(), "") | {
        "space": {name: entry}
    }
    try:
        space = check_spec(written, Context(tmp_path_factory.getbasetemp())).plan.space
    except InputError as error:
        assert "space" in str(error) or "active_when" in str(error)
    else:
        found = space.by_name[name]
        assert (
            found.default in found.choices
            if found.choices
            else found.low <= found.default <= found.high
        )


def test_a_tab_is_one_level_of_the_files_own_indentation():
    for level in ("  ", "    "):
        text = f"task:\n{level}kind: gym\n\tenv: CartPole-v1\n"
        parsed = yaml_files.parse(text.encode(), Limits(), "file")
        assert parsed == {"task": {"kind": "gym", "env": "CartPole-v1"}}


@pytest.mark.parametrize("indent", ["\t", "  ", "\xa0\xa0"])
def test_tabs_and_odd_spaces_stay_in_quoted_text_and_nowhere_else(indent):
    text = "a:\n>b:\t['x\ty', \"\t\xa0\"]\t# it's\n>c: |\n>>one\ttwo\n>>three\n>d: 'e\tf\n>>g\th'\n"
    text = text.replace(">", indent)
    expected = {"b": ["x\ty", "\t\xa0"], "c": "one\ttwo\nthree\n", "d": "e\tf g\th"}
    assert yaml_files.parse(text.encode(), Limits(), "study.yaml") == {"a": expected}
