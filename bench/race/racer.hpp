// What the programs that race whole models have in common: the same tokens, calls and clock.
// racers.py starts one with MODEL THREADS LENGTH, and gives it an order on each line:
//
//     reset        forgets every token
//     read N       takes N tokens as a prompt, with logits after each call's last
//     steps N      takes N tokens one at a time, with logits after each
//
// It answers each on a line, these with the seconds that they took.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <random>
#include <string>
#include <vector>

/// `Racer` has `vocabulary()`, `reset()`, `feed(tokens)`, and `other(order, argument)` for orders
/// of its own.
template <class Racer>
double obey(Racer& racer, const std::string& order, const std::string& argument,
            std::minstd_rand& random) {
  constexpr int kTokensPerCall = 512;
  const auto start = std::chrono::steady_clock::now();
  if (order == "reset") {
    racer.reset();
  } else if (order == "read" || order == "steps") {
    const int most = order == "read" ? kTokensPerCall : 1;
    std::vector<std::int32_t> tokens;
    for (int left = std::stoi(argument); left > 0; left -= most) {
      tokens.resize(std::min(left, most));
      for (auto& token : tokens) token = static_cast<std::int32_t>(random() % racer.vocabulary());
      racer.feed(tokens);
    }
  } else {
    return racer.other(order, argument);
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Racer>
int race(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  Racer racer(arguments.at(1), std::stoi(arguments.at(2)), std::stoi(arguments.at(3)));
  std::minstd_rand random;
  for (std::string order, argument; std::cin >> order && std::getline(std::cin, argument);) {
    std::cout << obey(racer, order, argument.erase(0, 1), random) << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << argv[0] << ": " << error.what() << '\n';
  return 2;
}
