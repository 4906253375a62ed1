"""What the driver promises to every rule."""

import pytest

import onnxfold
from folding import limits
from folding.analysis.arguments import operand
from folding.errors import Declined, NotChanged
from onnxfold import Reason, Status
from oracle import keeps_promises, op_types, optimized, parse, reasons, sketch
from passes.engine.price import Policy
from passes.engine.rule import rule
from passes.next_tools import inference_guard


@pytest.fixture
def with_rules(monkeypatch):
    return lambda *rules: monkeypatch.setattr("passes.pipeline.RULES", rules)


@pytest.mark.parametrize(
    ("answer", "remark"),
    [
        (None, None),
        (NotChanged(Reason.BAD_AXIS, "no"), None),
        (Declined(Reason.INEXACT, "no"), Reason.INEXACT),
        (ZeroDivisionError(), Reason.INTERNAL_ERROR),
    ],
)
def test_a_rule_that_emits_and_declines_leaves_nothing(answer, remark, with_rules, bugs):
    seen = []

    @rule("algebra", "Neg")
    def hesitant(node, proposal):
        wider = proposal.emit("Concat", operand(node), operand(node), axis=1)
        folded = proposal.emit("Add", proposal.integers([1]), proposal.integers([2]))
        seen.append((wider.fact.shape[1], folded.fact.integers(), folded.producer))
        proposal.replace(node.outputs[0], proposal.emit("Abs", operand(node)))
        if answer:
            raise answer

    with_rules(hesitant)
    model = sketch("float[n,2] x", "", "y = Neg(x)")
    result = onnxfold.optimize(model)
    assert bool(bugs) == (remark == Reason.INTERNAL_ERROR)
    bugs.clear()
    assert (result.status, result.model, seen) == (Status.NOT_CHANGED, model, [(4, [3], None)])
    assert reasons(result).get("Neg") == remark


def test_rules_that_undo_each_other_end_at_the_cheaper_form(with_rules):
    @rule("algebra", "Abs")
    def spell_out(node, proposal):
        return proposal.emit("Max", operand(node), proposal.emit("Neg", operand(node)))

    @rule("algebra", "Max")
    def join(node, proposal):
        return proposal.emit("Abs", operand(node))

    @rule("algebra", "Add")
    def swap(node, proposal):
        return proposal.emit("Add", *node.inputs[::-1])

    with_rules(spell_out, join, swap)
    model = sketch("float[n] x", "", "a = Neg(x); b = Max(x, a); y = Add(b, x)")
    assert op_types(keeps_promises(model).model) == ["Abs", "Add"]


def chain_of_uncovered_constants(links):
    body = "".join(f"a{i} = And(c, f{i}); f{i + 1} = Identity(a{i});" for i in range(links))
    return sketch("bool[1] c", "bool[1] f0 = {0}", f"{body} y = Xor(c, f{links})")


def test_a_new_constant_goes_on_to_its_readers_at_once(monkeypatch):
    monkeypatch.setattr(limits, "ROUNDS", 3)
    result = keeps_promises(chain_of_uncovered_constants(100))
    assert op_types(result.model) == ["Xor"] and Reason.TOO_MUCH_WORK not in reasons(result).values()


def test_a_limit_that_ends_the_run_is_reported(monkeypatch):
    monkeypatch.setattr(limits, "ROUNDS", 1)
    result = optimized(sketch("bool[1] c", "bool[1] f = {0}", "a = And(c, f); b = Not(a); y = Xor(c, b)"))
    assert reasons(result) == {"graph": Reason.TOO_MUCH_WORK, "Not": Reason.TOO_MUCH_WORK}


def test_rewrites_that_gain_nothing_do_not_spend_the_allowance():
    """Each Slice could read one input of the Concat with new bounds, and each Reshape could repeat the long name."""
    bounds = ", ".join(f"int32[1] k{i} = {{{400 + i}}}" for i in range(202))
    slices = "; ".join(f"y{i} = Slice(c, k{i}, k{i + 2})" for i in range(200))
    targets = ", ".join(f"int64[2] t{i} = {{{i + 2}, -1}}" for i in range(200))
    reshapes, name = "; ".join(f"y{i} = Reshape(f, t{i})" for i in range(200)), "n" * 200
    for model in (
        sketch("float[400] x", bounds, f"c = Concat<axis=0>(x, x); {slices}"),
        sketch(f"float[1,0,2] {name}", targets, f"f = Flatten({name}); {reshapes}"),
    ):
        assert keeps_promises(model).model.ByteSize() <= model.ByteSize() + 256


def test_no_op_is_emitted_for_a_dtype_that_runtimes_lack():
    strings = parse("""g (string[2,n] x) => (string[n] y) <int64 k = {-1}> {
        s = SplitToSequence<keepdims=0>(x)  y = SequenceAt(s, k) }""")
    assert "Gather" not in op_types(optimized(strings).model)
    twins = """g (float[4] x) => (int4[4] p, int4[4] q) <float s = {0.5}> {
        p = QuantizeLinear<output_dtype=22>(x, s)  q = QuantizeLinear<output_dtype=22>(x, s) }"""
    assert op_types(optimized(parse(twins, opset=21)).model) == ["QuantizeLinear"] * 2


@pytest.mark.parametrize("body", ["a = Not(c); y = Where(a, x, z)", "y = Where(yes, x, z)"])
def test_exact_leaves_a_where_that_could_change_the_sign_of_a_zero(body):
    model = sketch("bool[n] c, float[n] x, float[n] z", "bool yes = {1}", body)
    assert reasons(optimized(model, exact=True, trust_dim_names=True)) == {"Where": Reason.INEXACT}
    assert optimized(model, trust_dim_names=True).status == Status.SUCCESS


def test_a_model_whose_buffers_are_planned_for_wrong_shapes_is_left_alone():
    pool = 'LpPool<auto_pad="VALID", kernel_shape=[3], pads=[1,1]>'
    body = f"p = {pool}(x); a = Add(p, k); y = Add(a, k)"
    result = onnxfold.optimize(sketch("float[1,1,3] x", "float k = {2}", body))
    assert op_types(result.model) == ["LpPool", "Add", "Add"]


def test_a_model_that_breaks_the_spec_is_left_alone():
    """An If of opset 10 whose branches differ in shape loads only as long as onnxruntime cannot see that."""
    model = parse(
        """g (float[4] x, bool c) => (float[?] y, float[4] z) <int64[1] a = {1}, int64[1] b = {0}, float k = {2}> {
            e = Add(a, a)
            y = If(c) <then_branch = t () => (float[?] p) { p = Slice(x, b, e) },
                       else_branch = f () => (float[?] q) { q = Neg(x) }>
            kk = Mul(k, k)
            z = Mul(x, kk)
        }""",
        opset=10,
    )
    result = keeps_promises(model)
    assert op_types(result.model) == ["Add", "If", "Slice", "Neg", "Mul", "Mul"]
    assert "allows only from opset 11" in result.explain("kk")


def test_only_the_edits_that_inference_rejects_are_given_up(monkeypatch):
    """Inference gives this ConvTranspose two axes where it has four, so it takes an axis of -1 but not one of 3."""
    monkeypatch.setattr(inference_guard, "_MAY_BREACH", ())  # or else the whole model would be left alone
    constants = "float[1,1,4,1] w = ?, float k = {2}, int64[1] i0 = {0}, int64[1] i2 = {2}, int64[1] last = {-1}"
    body = """c = ConvTranspose<dilations=[2,3], output_shape=[8,6], pads=[0,0,1,0]>(x, w); e = Exp(c);
        y1 = Slice(e, i0, i2, last); kk = Mul(k, k); y2 = Mul(x, kk)"""
    result = keeps_promises(sketch("float[4,1,9,7] x", constants, body))
    assert op_types(result.model) == ["ConvTranspose", "Exp", "Slice", "Mul"]


def test_equal_outputs_of_one_call_get_no_identity():
    model = parse(
        """g (float[n] x) => (int64[1] y1, int64[1] y2) { y1, y2 = local.twice(x) }
        <domain: "local", opset_import: ["": 18]> twice (a) => (p, q) { p = Shape(a)  q = Identity(p) }""",
        imports='"local": 1',
    )
    assert op_types(keeps_promises(model).model) == ["twice", "Shape", "Identity"]


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (lambda p, x: p.emit("Concat", x, x, axis=1), "another shape"),
        (lambda p, x: p.emit_with_lists("Unsqueeze", x, axes=[0]), "another shape"),
        (lambda p, x: p.emit("Cast", x, to=11), "the type double for float"),
    ],
)
def test_a_proposal_that_contradicts_what_it_replaces_is_refused(wrong, problem, with_rules, bugs):
    with_rules(rule("algebra", "Neg", policy=Policy.ANY_PRICE)(lambda node, proposal: wrong(proposal, operand(node))))
    result = onnxfold.optimize(sketch("float[n,2] x", "", "y = Neg(x)"))
    [remark] = result.report.remarks
    assert problem in bugs.pop()
    assert (result.status, remark.reason, problem in remark.detail) == (Status.NOT_CHANGED, Reason.INTERNAL_ERROR, True)


@pytest.mark.parametrize(
    ("opset", "forbidden"),
    [
        (7, lambda p, x: p.emit("Max", x, p.emit("ReduceMin", x))),
        (10, lambda p, x: p.emit("Softmax", x, axis=-1)),
        (10, lambda p, x: p.emit("Add", x, p.emit("ReduceMax", x, axes=[-1]))),
        (13, lambda p, x: p.emit("Reshape", x, p.integers([-1, 2]), allowzero=1)),
        (13, lambda p, x: p.emit("HardSwish", x)),
    ],
)
def test_no_rule_emits_what_the_opset_forbids(opset, forbidden, with_rules):
    with_rules(
        rule("algebra", "Neg", policy=Policy.ANY_PRICE)(lambda node, proposal: forbidden(proposal, operand(node)))
    )
    statuses = [optimized(sketch("float[n,2] x", "", "y = Neg(x)", each)).status for each in (opset, opset + 1)]
    assert statuses == [Status.NOT_CHANGED, Status.SUCCESS]


def test_a_rule_is_tried_only_after_the_producers_that_it_names(with_rules):
    tried = []

    @rule("algebra", "Add", after=["Abs"])
    def watching(node, proposal):
        tried.append(node.outputs[0].name)

    with_rules(watching)
    onnxfold.optimize(sketch("float[n] x", "", "a = Abs(x); b = Add(x, a); c = Neg(b); y = Add(c, x)"))
    assert tried == ["b"]


def test_a_crash_in_an_early_round_is_logged_although_a_later_round_wipes_its_remark(monkeypatch, bugs):
    calls = iter([0])
    crashing = rule("algebra", "Abs")(lambda node, proposal: 1 / next(calls, 1) and None)
    monkeypatch.setattr("passes.pipeline.RULES", [crashing])
    result = onnxfold.optimize(sketch("float[n] x", "", "i = Identity(x); y = Abs(i)"))
    assert (reasons(result), "ZeroDivisionError" in bugs.pop()) == ({}, True)
