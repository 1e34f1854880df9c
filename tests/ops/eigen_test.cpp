#include "retain/eigen.hpp"

#include "support/problem.hpp"

namespace retain::test {
namespace {

template <class Scalar>
using Rows = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Whether every element of the view is the very one of the matrix.
template <class Dense>
bool is_seen_in_place(const Dense& matrix, Index heads) {
  const View view = view_of(matrix, heads);
  const Index channels = matrix.cols() / heads;
  // NOLINTNEXTLINE(*-typename): Clang 14 needs it.
  const auto* first = static_cast<const typename Dense::Scalar*>(view.data);
  bool same = view.extents == Extents{heads, matrix.rows(), channels};
  for (Index token = 0; token < matrix.rows(); ++token) {
    for (Index column = 0; column < matrix.cols(); ++column) {
      same &= &matrix.coeffRef(token, column) == first + column / channels * view.strides.head +
                                                     token * view.strides.token +
                                                     column % channels * view.strides.channel;
    }
  }
  return same;
}

TEST(EigenView, SeesMatricesBlocksAndMapsInPlace) {
  Eigen::MatrixXf columns(10, 12);
  Rows<float> rows(10, 12);
  EXPECT_TRUE(is_seen_in_place(columns, 3));
  EXPECT_TRUE(is_seen_in_place(rows, 3));
  EXPECT_TRUE(is_seen_in_place(columns.transpose(), 2));
  EXPECT_TRUE(is_seen_in_place(rows.block(1, 2, 5, 8), 4));
  EXPECT_TRUE(is_seen_in_place(columns.row(3), 2));
  EXPECT_TRUE(is_seen_in_place(rows.col(3).transpose(), 5));
  using Strided = Eigen::Map<Eigen::ArrayXXf, 0, Eigen::Stride<25, 2>>;
  EXPECT_TRUE(is_seen_in_place(Strided(rows.data(), 5, 4), 2));
  EXPECT_TRUE(refuses([&] { view_of(rows, 5); }, "heads is 5"));
  EXPECT_TRUE(refuses([&] { view_of(rows, 0); }, "heads is 0"));

  static_assert(std::is_same_v<decltype(view_of(rows.topRows(2))), MutableView>);
  static_assert(std::is_same_v<decltype(view_of(std::as_const(rows).topRows(2))), View>);
  static_assert(
      std::is_same_v<decltype(view_of(Eigen::Map<const Rows<float>>(nullptr, 0, 0))), View>);
}

TEST(EigenView, CarriesEachTypeThroughAnOperator) {
  const Retention op(Spec::rope({.heads = 1, .key_dim = 4, .value_dim = 4}));
  const Rows<Eigen::half> q = Rows<float>::Constant(1, 4, 0.5F).cast<Eigen::half>();
  const Rows<Eigen::bfloat16> k = Rows<float>::Constant(1, 4, 3).cast<Eigen::bfloat16>();
  const Eigen::RowVector4f v(1, 2, 3, 4);
  Eigen::RowVector4f out;
  Context context;
  State state(op);
  op.run(context, state, view_of(q), view_of(k), view_of(v), view_of(out));
  EXPECT_TRUE(out.isApprox(3 * v));  // q · k / √4
}

}  // namespace
}  // namespace retain::test
