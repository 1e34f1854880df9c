// Runs retention on Eigen's matrices in place: all frames at once, and then ten at a time.
#include <iostream>
#include <retain/eigen.hpp>
#include <retain/retention.hpp>

int main() try {
  constexpr retain::Index kHeads = 4, kChannels = 16, kFrames = 100;
  const retain::Retention op(retain::Spec::xpos_retention(
      {.heads = kHeads, .key_dim = kChannels, .value_dim = kChannels}));
  retain::Context context;
  const auto run = [&](retain::State& state, const auto& x, auto&& y) {
    const retain::View in = retain::view_of(x, kHeads);
    op.run(context, state, in, in, in, retain::view_of(y, kHeads));
  };

  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(kFrames, kHeads * kChannels);
  Eigen::MatrixXf whole(x.rows(), x.cols()), streamed(x.rows(), x.cols());
  retain::State once(op), stream(op);
  run(once, x, whole);
  for (int first = 0; first < kFrames; first += 10) {
    run(stream, x.middleRows(first, 10), streamed.middleRows(first, 10));
  }

  std::cout << "Norm " << whole.norm() << ", difference " << (whole - streamed).norm() << '\n';
  return whole.norm() > 0 && whole == streamed ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
