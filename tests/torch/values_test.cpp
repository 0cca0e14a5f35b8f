#include "captured_run.h"

namespace tensortap::testing {
namespace {

/// Arbitrary bits, so NaN payloads and subnormals too.
at::Tensor random_bits(at::ScalarType type) {
  const auto row = static_cast<std::int64_t>(6 * c10::elementSize(type));
  return torch::randint(type == at::kBool ? 2 : 256, {4, row}, at::kByte).view(type);
}

TEST(TorchValues, EveryDtypeComesBackBitForBit) {
  using enum at::ScalarType;
  torch::manual_seed(1);
  CapturedRun run;
  const auto step = run.recorder.step(0);
  for (const at::ScalarType type : {Bool,
                                    Byte,
                                    Char,
                                    UInt16,
                                    Short,
                                    UInt32,
                                    Int,
                                    UInt64,
                                    Long,
                                    Half,
                                    BFloat16,
                                    Float,
                                    Double,
                                    ComplexHalf,
                                    ComplexFloat,
                                    ComplexDouble,
                                    Float8_e4m3fn,
                                    Float8_e4m3fnuz,
                                    Float8_e5m2,
                                    Float8_e5m2fnuz,
                                    Float8_e8m0fnu,
                                    Float4_e2m1fn_x2}) {
    const std::string name = c10::toString(type);
    const at::Tensor tensor = random_bits(type);
    tap(run.recorder, name, tensor);
    EXPECT_EQ(log(run.recorder, name, tensor), Outcome::recorded);
    EXPECT_TRUE(run.holds("act/" + name, 0, tensor));
    EXPECT_TRUE(run.holds(name, 0, tensor));
  }
}

TEST(TorchValues, EveryLayoutGivesItsLogicalValues) {
  const at::Tensor dense = torch::randn({2, 3, 4, 5});
  const at::Tensor complex = torch::randn({3, 2}, at::kComplexFloat);
  const at::Tensor whole = torch::arange(6.0);
  const auto same = [](const at::Tensor& tensor) { return std::pair(tensor, tensor.clone()); };
  const std::vector<std::pair<at::Tensor, at::Tensor>> cases{
      same(dense.transpose(0, 3)),
      same(dense.slice(2, 1, 4, 2)),
      same(dense.contiguous(at::MemoryFormat::ChannelsLast)),
      same(torch::randn({3, 1}).expand({3, 7})),
      same(torch::zeros({0, 3})),
      same(dense[1][2][3][4]),
      {complex.conj(), complex.conj_physical()},
      {torch::_neg_view(dense), -dense},
      {torch::_efficientzerotensor({2, 3}), torch::zeros({2, 3})},
      {torch::quantize_per_tensor(whole, 0.5, 0, at::kQInt8), whole},
      {at::_nested_tensor_from_tensor_list({whole.slice(0, 0, 2), whole.slice(0, 2)}), whole},
  };
  CapturedRun run;
  for (std::int64_t n = 0; const auto& [tensor, expected] : cases) {
    const auto step = run.recorder.step(++n);
    tap(run.recorder, "x", tensor);
    log(run.recorder, "logged", tensor);
    EXPECT_TRUE(run.holds("act/x", n, expected)) << "case " << n << run.warnings;
    EXPECT_TRUE(run.holds("logged", n, expected)) << "case " << n;
  }
}

TEST(TorchValues, SparseTensorsAreCoalescedAndKeepTheirDenseMeaning) {
  const at::Tensor indices = torch::tensor({{3, 1, 3}});
  const at::Tensor values = torch::tensor({{1.0F, 2.0F}, {3.0F, 4.0F}, {5.0F, 6.0F}});
  const at::Tensor sparse = torch::sparse_coo_tensor(indices, values, {5, 2});
  CapturedRun run({TensorListener("*"), StatsListener("*")});
  {
    const auto step = run.recorder.step(0);
    tap(run.recorder, "coo", sparse);
    tap(run.recorder, "csr", sparse.to_dense().to_sparse_csr());
    log(run.recorder, "logged", sparse);
  }
  const Record coo = run.reader().load("act/coo", 0).value();
  EXPECT_EQ(coo.sparse.value().indices, (std::vector<std::int64_t>{1, 3}));
  EXPECT_TRUE(std::ranges::equal(coo.values<float>(), std::array{3.0F, 4.0F, 6.0F, 8.0F}));
  EXPECT_FALSE(sparse.is_coalesced());
  for (const char* name : {"act/coo", "act/csr"}) {
    EXPECT_EQ(run.reader().series(name, "count").values, std::vector{10.0});
    EXPECT_NEAR(run.reader().series(name, "l2").values.at(0), std::sqrt(125.0), 1e-9);
  }
  EXPECT_TRUE(run.holds("logged", 0, sparse.to_dense()));
}

TEST(TorchValues, WhatHasNoValuesIsCountedOrRefused) {
  const at::Tensor meta = torch::empty({3}, at::kMeta);
  const at::Tensor released = torch::ones({3});
  released.storage().unsafeGetStorageImpl()->reset();
  CapturedRun run;
  {
    const auto step = run.recorder.step(0);
    tap(run.recorder, "meta", meta);
    tap(run.recorder, "released", released);
    tap(run.recorder, "bits", torch::empty({3}, at::kBits8));
    EXPECT_FALSE(tap(run.recorder, "undefined", {}).defined());
    EXPECT_EQ(log(run.recorder, "meta", meta), Outcome::invalid_tensor);
    EXPECT_EQ(log(run.recorder, "undefined", {}), Outcome::invalid_tensor);
    EXPECT_EQ(log(run.recorder, "", torch::ones({1})), Outcome::empty_name);
  }
  EXPECT_EQ(log(run.recorder, "late", torch::ones({1})), Outcome::no_step);
  EXPECT_EQ(run.reader().status().dropped, 3U);
  EXPECT_EQ(run.reader().names(), Names{});
  EXPECT_TRUE(run.warned_of("meta tensor")) << run.warnings;
  EXPECT_TRUE(run.warned_of("Bits8")) << run.warnings;
}

}  // namespace
}  // namespace tensortap::testing
