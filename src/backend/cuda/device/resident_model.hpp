#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "backend/cuda/attention/device_cache.hpp"
#include "backend/cuda/retention/device_state.hpp"
#include "backend/cuda/rows/parameters.hpp"
#include "backend/device.hpp"

namespace retain::cuda::detail {

/// What one call to a model works in.
struct Workspace {
  Recording step;
  Buffer rows;
};

/// Those that no call is using, the latest first. There are as many as there have been calls at
/// once.
struct IdleWorkspaces {
  std::mutex mutex;
  std::list<Workspace> all;
};

/// The device's copy of all that a model has, each found by the address of its original.
struct ResidentModel {
  /// Throws Error unless `device` is the calling thread's current one.
  static void require_current(int device);

  Device device;
  Parameters parameters = {};
  std::map<const retain::Retention*, std::shared_ptr<const ResidentRetention>> retention = {};
  std::map<const retain::Attention*, std::shared_ptr<const ResidentAttention>> attention = {};
  std::shared_ptr<IdleWorkspaces> idle = std::make_shared<IdleWorkspaces>();
};

/// Records the operations of one call, in a workspace that it borrows. `model` must outlive it.
std::unique_ptr<retain::detail::Device> open_device(const ResidentModel& model);

}  // namespace retain::cuda::detail
