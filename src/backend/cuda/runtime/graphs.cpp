#include "backend/cuda/runtime/graphs.hpp"

#include "backend/cuda/runtime/check.hpp"

namespace retain::cuda::detail {
namespace {

constexpr const char* kBuilding = "building a step's graph";

void* argument_of(const Work& work, const Launch& launch) {
  return const_cast<std::byte*>(&work.calls[launch.call]);
}

/// Node by node, since another thread's call to CUDA can spoil the capture of a stream.
void add_nodes(cudaGraph_t graph, const Work& work) {
  cudaGraphNode_t last = nullptr;
  const auto append = [&](auto add_node, auto... details) {
    cudaGraphNode_t before = last;
    const bool is_first = before == nullptr;
    check(add_node(&last, graph, is_first ? nullptr : &before, is_first ? 0 : 1, details...),
          kBuilding);
  };
  for (const auto& [to, from, bytes] : work.uploads) {
    append(cudaGraphAddMemcpyNode1D, to, from, bytes, cudaMemcpyHostToDevice);
  }
  for (const Launch& launch : work.launches) {
    void* argument = argument_of(work, launch);
    cudaKernelNodeParams node = {};
    node.func = const_cast<void*>(launch.function);
    node.gridDim = launch.blocks;
    node.blockDim = launch.threads;
    node.sharedMemBytes = launch.shared_bytes;
    node.kernelParams = &argument;
    append(cudaGraphAddKernelNode, &node);
  }
  for (const auto& [to, from, bytes] : work.downloads) {
    append(cudaGraphAddMemcpyNode1D, to, from, bytes, cudaMemcpyDeviceToHost);
  }
}

}  // namespace

StreamHandle thread_stream() { return cudaStreamPerThread; }

void ReleasePinned::operator()(char* memory) const noexcept { cudaFreeHost(memory); }

PinnedMemory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "pinning ", bytes, " bytes of the host's memory");
  return PinnedMemory(static_cast<char*>(memory));
}

void ReleaseGraph::operator()(CUgraphExec_st* graph) const noexcept { cudaGraphExecDestroy(graph); }

Graph make_graph(const Work& work) try {
  cudaGraph_t nodes = nullptr;
  check(cudaGraphCreate(&nodes, 0), kBuilding);
  const std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> owner(nodes, cudaGraphDestroy);
  add_nodes(nodes, work);
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, nodes, 0), kBuilding);
  Graph graph(instance);
  // Or its first launch would allocate.
  check(cudaGraphUpload(instance, thread_stream()), kBuilding);
  return graph;
} catch (const retain::detail::NoDeviceMemory&) {
  return nullptr;
}

void launch(StreamHandle stream, const Graph& graph) {
  check(cudaGraphLaunch(graph.get(), stream), "launching a step");
}

void launch(StreamHandle stream, const Work& work) {
  for (const auto& [to, from, bytes] : work.uploads) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream), "copying to the GPU");
  }
  for (const Launch& launch : work.launches) {
    void* argument = argument_of(work, launch);
    check(cudaLaunchKernel(launch.function, launch.blocks, launch.threads, &argument,
                           launch.shared_bytes, stream),
          "launching a kernel");
  }
  for (const auto& [to, from, bytes] : work.downloads) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream), "copying from the GPU");
  }
}

}  // namespace retain::cuda::detail
