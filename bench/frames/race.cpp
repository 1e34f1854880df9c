// Times a frame of the sensor model in retain, and in ONNX Runtime.    Usage: race STEP.onnx...
#include <onnxruntime_cxx_api.h>
#include <retain/retain.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "sensor_model.h"

namespace {

constexpr std::size_t kFeatures = 6;
constexpr std::size_t kOutputs = 7;
constexpr std::size_t kFrames = 2000;
constexpr int kRounds = 31;
constexpr float kTolerance = 1e-5F;

struct Racer {
  std::string name;
  std::function<void(const float* frame, float* output)> step;
  std::vector<float> outputs = std::vector<float>(kFrames * kOutputs);
  std::vector<double> microseconds = {};

  void run(const std::vector<float>& frames) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t t = 0; t < kFrames; ++t) step(&frames[t * kFeatures], &outputs[t * kOutputs]);
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    microseconds.push_back(time.count() / kFrames);
  }
  double median() {
    std::ranges::sort(microseconds);
    return microseconds[microseconds.size() / 2];
  }
};

void check(retain_status status) {
  if (status != RETAIN_OK) throw std::runtime_error(retain_last_error());
}

Racer make_retain() {
  retain_model* model = nullptr;
  retain_context* context = nullptr;
  retain_stream* stream = nullptr;
  check(retain_model_load_buffer(sensor_model, sensor_model_size, &model));
  check(retain_context_create(nullptr, &context));
  check(retain_stream_create(model, nullptr, &stream));
  const char* code_path = nullptr;
  check(retain_context_get_code_path(context, &code_path));
  return {std::string("retain, ") + code_path, [=](const float* frame, float* output) {
            check(retain_stream_predict(stream, context, frame, kFeatures, output, kOutputs));
          }};
}

/// Two sets of tensors take turns as input and output, so that no state is copied.
class OnnxStep {
 public:
  OnnxStep(const Ort::Env& environment, const char* path, bool is_bound)
      : session_(environment, path, options()), is_bound_(is_bound) {
    const std::size_t ports = session_.GetInputCount();
    for (std::size_t port = 0; port < ports; ++port) {
      input_names_.push_back(session_.GetInputNameAllocated(port, allocator_).release());
      output_names_.push_back(session_.GetOutputNameAllocated(port, allocator_).release());
      for (std::size_t turn = 0; turn < 2; ++turn) {
        inputs_[turn].push_back(zeros(session_.GetInputTypeInfo(port)));
      }
    }
    for (std::size_t turn = 0; turn < 2; ++turn) {
      outputs_[turn].push_back(zeros(session_.GetOutputTypeInfo(0)));
      for (std::size_t port = 1; port < ports; ++port) {
        outputs_[turn].push_back(view_of(inputs_[1 - turn][port]));
      }
      Ort::IoBinding& binding = bindings_.emplace_back(session_);
      for (std::size_t port = 0; port < ports; ++port) {
        binding.BindInput(input_names_[port], inputs_[turn][port]);
        binding.BindOutput(output_names_[port], outputs_[turn][port]);
      }
    }
  }

  void operator()(const float* frame, float* output) {
    std::vector<Ort::Value>& inputs = inputs_[turn_];
    std::vector<Ort::Value>& outputs = outputs_[turn_];
    std::copy_n(frame, kFeatures, inputs[0].GetTensorMutableData<float>());
    if (is_bound_) {
      session_.Run(run_options_, bindings_[turn_]);
    } else {
      session_.Run(run_options_, input_names_.data(), inputs.data(), inputs.size(),
                   output_names_.data(), outputs.data(), outputs.size());
    }
    std::copy_n(outputs[0].GetTensorData<float>(), kOutputs, output);
    turn_ = 1 - turn_;
  }

 private:
  static Ort::SessionOptions options() {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
    options.AddConfigEntry("session.set_denormal_as_zero", "1");
    return options;
  }

  Ort::Value zeros(const Ort::TypeInfo& type) {
    const auto tensor = type.GetTensorTypeAndShapeInfo();
    const std::vector<std::int64_t> shape = tensor.GetShape();
    Ort::Value value = Ort::Value::CreateTensor<float>(allocator_, shape.data(), shape.size());
    std::fill_n(value.GetTensorMutableData<float>(), tensor.GetElementCount(), 0.0F);
    return value;
  }

  static Ort::Value view_of(Ort::Value& value) {
    const auto tensor = value.GetTensorTypeAndShapeInfo();
    const std::vector<std::int64_t> shape = tensor.GetShape();
    return Ort::Value::CreateTensor(value.GetTensorMemoryInfo(),
                                    value.GetTensorMutableData<float>(), tensor.GetElementCount(),
                                    shape.data(), shape.size());
  }

  Ort::AllocatorWithDefaultOptions allocator_;
  Ort::Session session_;
  Ort::RunOptions run_options_;
  bool is_bound_;
  std::vector<const char*> input_names_, output_names_;
  std::array<std::vector<Ort::Value>, 2> inputs_, outputs_;
  std::vector<Ort::IoBinding> bindings_;
  std::size_t turn_ = 0;
};

/// As a share of the largest output. NaN if either has one.
float difference(const Racer& ours, const Racer& theirs) {
  float largest = 0;
  float error = 0;
  for (std::size_t i = 0; i < ours.outputs.size(); ++i) {
    const float apart = std::abs(ours.outputs[i] - theirs.outputs[i]);
    if (std::isnan(apart)) return apart;
    largest = std::max(largest, std::abs(ours.outputs[i]));
    error = std::max(error, apart);
  }
  return error / largest;
}

}  // namespace

int main(int argc, char** argv) {
  Ort::Env environment;
  environment.DisableTelemetryEvents();
  std::vector<Racer> racers = {make_retain()};
  for (const char* path : std::span(argv + 1, argv + argc)) {
    for (const bool is_bound : {true, false}) {
      const auto step = std::make_shared<OnnxStep>(environment, path, is_bound);
      racers.push_back({"ONNX Runtime " + Ort::GetVersionString() + ", " +
                            std::filesystem::path(path).stem().string() +
                            (is_bound ? ", bound" : ""),
                        [step](const float* frame, float* output) { (*step)(frame, output); }});
    }
  }

  std::mt19937 random;
  std::normal_distribution<float> normal;
  std::vector<float> frames(kFrames * kFeatures);
  std::ranges::generate(frames, [&] { return normal(random); });
  for (int round = 0; round < kRounds; ++round) {
    for (Racer& racer : racers) racer.run(frames);
  }

  bool do_agree = true;
  std::printf("%-36s%12s%14s%12s\n", "", "us a frame", "times retain", "difference");
  for (Racer& racer : racers) {
    const float error = difference(racers[0], racer);
    do_agree = do_agree && error <= kTolerance;
    std::printf("%-36s%12.2f%14.2f%12.1e\n", racer.name.c_str(), racer.median(),
                racer.median() / racers[0].median(), error);
  }
  if (!do_agree) std::fputs("The outputs differ.\n", stderr);
  return do_agree ? 0 : 1;
}
