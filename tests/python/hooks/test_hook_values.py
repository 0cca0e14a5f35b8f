"""Whatever tensor a module returns, its logical values are stored, or the skip is counted."""

import warnings

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import tensortap as tt

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
]


@pytest.fixture
def round_trip(one_step, stored):
    """What is stored of each tensor as a module's output, and when it is logged."""

    def store(tensors, *listeners):
        model = nn.Identity()
        with one_step(model, "act/*", *listeners) as recorder:
            for tensor in tensors:
                model(tensor)
                recorder.log("logged", tensor)
        return stored("act/__root__"), stored("logged")

    return store


def test_every_dtype_keeps_its_bits(round_trip, same):
    torch.manual_seed(0)
    noise = [torch.randint(2 if t is torch.bool else 256, (3, 32)).byte() for t in DTYPES]
    for actual in round_trip([bits.view(t) for bits, t in zip(noise, DTYPES, strict=True)]):
        assert [tensor.dtype for tensor in actual] == DTYPES
        same([tensor.view(torch.uint8) for tensor in actual], noise)


def test_every_stride_and_lazy_view_gives_the_logical_values(round_trip, same):
    class Subclass(torch.Tensor):
        pass

    x = torch.randn(2, 3, 4, 5)
    z = torch.randn(3, 2, dtype=torch.complex64)
    views = [x.transpose(1, 3), x[1:, ::2, 1], x.to(memory_format=torch.channels_last)]
    views += [x[0, 0, 0].expand(7, 5), x[:0], x[1, 1, 1, 1], x.unfold(3, 2, 1)]
    cases = [(view, torch.tensor(view.tolist()).reshape(view.shape)) for view in views]
    cases += [(z.conj(), torch.complex(z.real, -z.imag)), (z.conj().imag, -z.imag)]
    cases += [(x.as_subclass(Subclass), x), (nn.Parameter(x), x)]
    cases += [(torch._efficientzerotensor(3), torch.zeros(3))]
    for actual in round_trip([given for given, _ in cases]):
        same(actual, [expected for _, expected in cases])


def test_a_pytorch_without_the_exchange_api_is_read_by_address(run_script, stored, same):
    result = run_script("""
        import torch
        torch.Tensor.__dlpack_c_exchange_api__ = None
        model = torch.nn.Identity()
        with tt.Recorder(path, tt.TensorListener("act*")) as recorder, recorder.step(0):
            recorder.attach(model)
            model(torch.arange(6.0, requires_grad=True).view(2, 3).T[1:]).sum().backward()
    """)
    assert (result.returncode, "CaptureWarning" in result.stderr) == (0, False), result.stderr
    same(stored("act/__root__"), [torch.tensor([[1.0, 4], [2, 5]])])
    same(stored("act_grad/__root__"), [torch.ones(2, 2)])


@pytest.mark.filterwarnings("ignore:Sparse|.*quantiz")
def test_other_layouts_give_their_dense_meaning(round_trip, same):
    x = torch.tensor([[0.0, 1.5], [2, 0]])
    for actual in round_trip(
        [x.to_sparse_csr(), torch.quantize_per_tensor(x, 0.5, 0, torch.qint8)]
    ):
        same([tensor.to_dense() for tensor in actual], [x, x])


def test_the_gradient_of_a_sum_has_stride_zero(one_step, stored, same):
    model = nn.Linear(4, 300)
    with one_step(model, "act_grad/*"):
        model(torch.randn(200, 4)).sum().backward()
    same(stored("act_grad/__root__"), [torch.ones(200, 300)])


def test_a_sparse_gradient_is_coalesced_and_has_dense_statistics(one_step, stored, same, run_path):
    model = nn.Embedding(10, 3, sparse=True)
    with one_step(model, "grad/*", tt.StatsListener("grad/*")):
        (model(torch.tensor([1, 7, 1, 1])) * torch.arange(12.0).view(4, 3)).sum().backward()
    assert not model.weight.grad.is_coalesced()
    dense, (gradient,) = model.weight.grad.to_dense(), stored("grad/weight")
    assert gradient.indices().tolist() == [[1, 7]]
    same(gradient.to_dense(), dense)
    stats = tt.Reader(run_path).stats("grad/weight", 0)
    assert (stats.count, stats.zero, stats.l2) == (30, 24, pytest.approx(dense.norm().item()))


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_is_padded_but_its_statistics_are_not(round_trip, same, run_path, layout):
    rows = [torch.rand(3, 2) + 1, torch.rand(1, 2) + 1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nested = torch.nested.nested_tensor(rows, layout=layout)
    for actual in round_trip([nested], tt.StatsListener("act/*")):
        same(actual, [nn.utils.rnn.pad_sequence(rows, batch_first=True)])
    stats = tt.Reader(run_path).stats("act/__root__", 0)
    assert (stats.count, stats.zero) == (8, 0)


def test_vmap_stores_the_whole_batch(one_step, stored, same):
    model, x = nn.Tanh(), torch.randn(2, 3, 4)
    with one_step(model, "act/*"):
        torch.vmap(model, in_dims=1)(x)
        torch.vmap(torch.vmap(model, in_dims=1), in_dims=1)(x)
        gradients = torch.vmap(torch.func.grad(lambda row: model(row).sum()))(x)
    same(stored("act/__root__"), [x.tanh().movedim(1, 0), x.tanh().permute(1, 2, 0), x.tanh()])
    torch.testing.assert_close(gradients, 1 - x.tanh() ** 2)


@pytest.mark.parametrize("module", [nn.Tanh, lambda: nn.Linear(4, 4)])
def test_vmap_stores_the_whole_batchs_gradient(one_step, stored, same, module):
    model, x = module(), torch.randn(2, 3, 4, requires_grad=True)
    weights = torch.randn(3, 2, 4)
    with one_step(model, "act_grad/*"):
        (torch.vmap(model, in_dims=1)(x) * weights).sum().backward()
        (torch.vmap(torch.vmap(model), in_dims=1)(x) * weights).sum().backward()
        with torch.no_grad():
            torch.vmap(model)(x)
    same(stored("act_grad/__root__"), [weights, weights])


def test_gradients_that_vmap_hides_are_counted(one_step, run_path):
    model, x = nn.Tanh(), torch.randn(2, 3)
    listener = tt.TensorListener(["act_grad/*", "input_grad/*"])
    with pytest.warns(tt.CaptureWarning, match="inside vmap"), one_step(model, listener):
        gradient = torch.func.grad(lambda x: torch.vmap(model)(x).sum())(x)
    torch.testing.assert_close(gradient, 1 - x.tanh() ** 2)
    lost = sorted((gap.name, gap.count) for gap in tt.Reader(run_path).gaps())
    assert lost == [("act_grad/__root__", 1), ("input_grad/__root__", 1)]


@pytest.mark.needs_torch("2.8")
def test_a_dtensor_gives_its_shard_and_the_process_group_the_rank(record, run_path, same):
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        shard, model = torch.randn(2, 3), nn.Identity()
        whole = DTensor.from_local(shard, init_device_mesh("cpu", (2,)), [Shard(0)])
        with record("act/*") as recorder, recorder.step(0):
            recorder.attach(model)
            model(whole)
    finally:
        torch.distributed.destroy_process_group()
    result = tt.Reader(run_path).load("act/__root__", 0)
    assert result.rank == 1
    same(result.tensor, shard)


def freed():
    tensor = torch.ones(2**20)[2**19 :]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: torch.ones(3, device="meta"), "meta tensor"),
        (lambda: FakeTensorMode().from_tensor(torch.ones(3)), "FakeTensor"),
        (lambda: torch.empty(3, dtype=torch.bits8), "dtype, bits8,"),
        (freed, "freed"),
    ],
)
def test_a_tensor_without_values_is_counted_with_one_warning(one_step, run_path, make, why):
    model, tensor = nn.Identity(), make()
    with pytest.warns(tt.CaptureWarning, match=why) as caught, one_step(model, "act/*"):
        model(tensor)
        model(tensor)
    run = tt.Reader(run_path)
    assert (len(caught), run.status().dropped, run.status().stored) == (1, 2, 0)
    assert [gap.reason for gap in run.gaps("act/__root__")] == ["unsupported"]


def test_non_finite_values_are_counted_and_shapes_may_change(record, run_path):
    nan, inf, model = float("nan"), float("inf"), nn.Identity()
    with record("act/*", tt.StatsListener("act/*"), tt.HistogramListener("act/*")) as recorder:
        recorder.attach(model)
        for step, values in enumerate([[nan] * 3, [[1, inf], [-inf, 3]]]):
            with recorder.step(step):
                model(torch.tensor(values))
    run = tt.Reader(run_path)
    first, second = (run.stats("act/__root__", step) for step in (0, 1))
    assert (first.count, first.nan, second.posinf, second.neginf, second.mean) == (3, 3, 1, 1, 2)
    assert [run.histogram("act/__root__", step).counts.sum() for step in (0, 1)] == [0, 2]
    assert [run.load("act/__root__", step).shape for step in (0, 1)] == [(3,), (2, 2)]


def test_tapped_names_past_the_limit_are_counted(record, run_path):
    with pytest.warns(tt.CaptureWarning, match="1,000,000"), record("act*/wanted?") as recorder:
        with recorder.step(0):
            tt.tap("wanted0", torch.ones(2))
        for number in range(1_000_000):
            recorder._recording.session.site(b"%d" % number)
        with recorder.step(1):
            doubled = 2 * torch.ones(2, requires_grad=True)
            tt.tap("other", tt.tap("wanted1", doubled)).sum().backward()
    assert tt.Reader(run_path).status().losses == {"too_many_names": 2}
