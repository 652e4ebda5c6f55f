"""PyTorch's own samples of its operations and modules, on the device against the CPU.

Every sample must pass, unless it needs an operation that the device does not list, or a type that
it lacks. `make test` takes a seeded part, and `make test-torch-samples` all.
"""

import contextlib
import copy
import random
import re
from unittest import mock

import hypothesis
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from helpers.sample_exceptions import IN_FLOAT64, ON_THE_CPU, OTHER_VALUES, SLACK, UNSUPPORTED
from helpers.sample_exceptions.tensors import has_zero_gradient
from helpers.torch_device import assert_same_results, moved, with_gradients
from seqwire.torch._device.listing import listed
from seqwire.torch._device.memory import TORCH_DTYPES

# For the other tests, undo what importing the samples has done to Hypothesis and `torch.backends`.
hypothesis.settings.load_profile("repeatable")
torch.backends.disable_global_flags.__globals__["__allow_nonbracketed_mutation_flag"] = True

pytestmark = pytest.mark.filterwarnings("ignore")

OPERATIONS = [each for each in op_db if not each.name.startswith("jiterator")]  # For CUDA alone.
PART = 1  # Samples in float32, and in one other type, without --all-samples.


class Watch(TorchDispatchMode):
    """Notes whether the CPU's results depend on chance."""

    is_random = False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        results = operation(*args, **kwargs or {})
        if torch.Tag.nondeterministic_seeded in operation.tags:
            self.is_random |= not torch.equal(before, torch.get_rng_state())
        return results


@contextlib.contextmanager
def without_stack_walks():
    """They would take most of the time. PyTorch looks for a `TestCase` on the stack for each list
    of samples, and formats the stack for each absent accelerator whenever it seeds a sample."""
    with (
        mock.patch("inspect.stack", list),
        mock.patch.object(torch, "manual_seed", torch.default_generator.manual_seed),
    ):
        yield


def chosen(request, name, dtypes, samples_of):
    """Yield types with their samples."""
    dtypes = [each for each in TORCH_DTYPES.values() if each in dtypes]
    takes_all, picker = request.config.getoption("--all-samples"), random.Random(name)
    if not takes_all:
        others = [each for each in dtypes if each != torch.float32]
        dtypes = [torch.float32] * (others != dtypes) + picker.sample(others, min(len(others), 1))
    for dtype in dtypes:
        torch.manual_seed(0)
        with without_stack_walks():
            samples = list(enumerate(samples_of(dtype)))
        for number, sample in (
            samples if takes_all else picker.sample(samples, min(len(samples), PART))
        ):
            yield f"{dtype} sample {number}", dtype, sample


def is_possible(values):
    """Whether the device has the types and layouts of these arguments or results."""
    for value in tree_leaves(values):
        if isinstance(value, str) and value == "cuda":  # Some samples name it where there is one.
            return False
        dtype = getattr(value, "dtype", value)
        if isinstance(value, complex) or getattr(value, "layout", torch.strided) != torch.strided:
            return False
        if isinstance(dtype, torch.dtype) and dtype not in TORCH_DTYPES.values():
            return False
    return True


def in_float64(values):
    def widened(x):
        return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x

    return tree_map_only(torch.Tensor, widened, values)


class Tally:
    def __init__(self, name):
        self.name, self.passed, self.lacking = name, 0, set()

    @contextlib.contextmanager
    def attempt(self, what):
        try:
            yield
            self.passed += 1
        except NotImplementedError as error:
            named = re.search(r"lacks (aten\.\w+)|has no (torch\.\w+)", str(error))
            allowed = UNSUPPORTED.get(self.name)
            if not (allowed and allowed in str(error)) and (
                not named or named[1] in {str(each.overloadpacket) for each in listed()}
            ):
                error.add_note(what)
                raise
            self.lacking.add(allowed or named[1] or named[2])
        except Exception as error:
            error.add_note(what)
            raise

    def finish(self):
        if not self.passed:
            pytest.skip(
                f"needs {', '.join(sorted(self.lacking)) or 'a type that the device lacks'}"
            )


@pytest.mark.parametrize("info", OPERATIONS, ids=lambda info: info.full_name)
def test_operation(request, device, info):
    name, tally = info.full_name, Tally(info.full_name)

    def samples_of(dtype):
        has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
        return info.sample_inputs("cpu", dtype, has_gradient and dtype.is_floating_point)

    def on_device(given):
        first, rest, options = moved(given, device)
        return (
            ON_THE_CPU[name](first, rest, options) if name in ON_THE_CPU else (first, rest, options)
        )

    def call(function):
        return lambda first, rest, options: function(first, *rest, **options)

    for what, dtype, sample in chosen(request, name, info.supported_dtypes("cpu"), samples_of):
        x = sample.input.detach() if has_zero_gradient(name, sample) else sample.input
        given = x, tuple(sample.args), dict(sample.kwargs)
        if not is_possible(given):
            continue
        is_exact = dtype in IN_FLOAT64.get(name, ())
        theirs = in_float64(given) if is_exact else given
        with Watch() as watch:
            expected = with_gradients(call(info), moved(theirs, "cpu"))
        if not is_possible(expected):
            continue
        values = not (watch.is_random or name in OTHER_VALUES or (name, dtype) in OTHER_VALUES)
        how = {"values": values, "slack": SLACK.get(name, {}).get(dtype, 1), "rounds": is_exact}
        with tally.attempt(f"{what}: {sample.summary()}"):
            for _ in range(2):  # The second time, the calls come from the cache.
                assert_same_results(with_gradients(call(info), on_device(given)), expected, **how)
            with torch.no_grad():
                if not is_exact:
                    check_other_forms(info, sample, given, expected[0], on_device, how)
    tally.finish()


def check_other_forms(info, sample, given, expected, on_device, how):
    """The in-place form and the one with `out`, where the CPU takes them."""

    def in_place(first, rest, options):
        return info.inplace_variant(first, *rest, **options), first

    def with_out(first, rest, options, device):
        out = tree_map_only(torch.Tensor, lambda y: y.new_empty(0, device=device), expected)
        info(first, *rest, **options, out=tuple(out) if isinstance(out, tuple) else out)
        return out

    forms = [lambda given, _: in_place(*given)] * bool(
        info.inplace_variant and not sample.broadcasts_input
    )
    forms += [lambda given, device: with_out(*given, device)] * info.supports_out
    for form in forms:
        try:
            theirs = form(moved(given, "cpu"), "cpu")
        except (RuntimeError, TypeError, IndexError):
            continue
        assert_same_results(form(on_device(given), "seqwire"), theirs, **how)


@pytest.mark.parametrize("is_training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_module(request, device, info, is_training):
    if not (is_training or info.train_and_eval_differ):
        pytest.skip("it does the same in training")
    name, tally = info.name, Tally(info.name)

    def samples_of(dtype):
        return info.module_inputs_func(info, "cpu", dtype, True, is_training)

    def run(module, given):
        results = with_gradients(
            lambda rest, options: module(*rest, **options), given, [*module.parameters()]
        )
        return results, [*module.buffers()]

    for what, dtype, sample in chosen(request, name, info.supported_dtypes("cpu"), samples_of):
        made, given = sample.constructor_input, sample.forward_input
        if given is None:
            continue
        given = given.args, given.kwargs
        module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(is_training)
        with torch.no_grad():
            module(*given[0], **given[1])  # A lazy one makes its parameters.
        ours = copy.deepcopy(module).to(device)
        is_exact = dtype in IN_FLOAT64.get(name, ())
        theirs = (module.double(), in_float64(given)) if is_exact else (module, moved(given, "cpu"))
        with Watch() as watch:
            expected = run(*theirs)
        how = {"values": not watch.is_random, "slack": SLACK.get(name, {}).get(dtype, 1)}
        how["rounds"] = is_exact
        with tally.attempt(f"{what}: {sample.desc}"):
            assert_same_results(run(ours, moved(given, device)), expected, **how)
    assert not tally.lacking  # The manual says that every module works.
    tally.finish()
