// NVIDIA's provider, which runs TensorRT for RTX inside an ONNX Runtime session.
#pragma once
#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>
#ifndef _WIN32
#include <dlfcn.h>
#endif

namespace provider {

inline const std::string kName = "nv_tensorrt_rtx";

// On a card that TensorRT for RTX does not list, such as an H100, its kernels race unless each launch waits.
// CUDA reads this variable once, so it must be set before anything else in the process uses CUDA.
inline void keep_kernels_in_order() {
  if (std::getenv("CUDA_LAUNCH_BLOCKING")) return;
#ifdef _WIN32
  _putenv_s("CUDA_LAUNCH_BLOCKING", "1");
#else
  setenv("CUDA_LAUNCH_BLOCKING", "1", 0);
#endif
}

// NVIDIA's wheel puts these beside the provider, under names that the loader would not look for.
inline void load_neighbours([[maybe_unused]] const std::filesystem::path& library) {
#ifndef _WIN32
  for (const char* stem : {"libcudart.so.", "libtensorrt_rtx.so.", "libtensorrt_onnxparser_rtx.so."})
    for (const auto& entry : std::filesystem::directory_iterator(library.parent_path()))
      if (entry.path().filename().string().rfind(stem, 0) == 0 &&
          !dlopen(entry.path().c_str(), RTLD_NOW | RTLD_GLOBAL))
        throw std::runtime_error(dlerror());
#endif
}

// Registers the provider, and returns its first GPU.
inline Ort::ConstEpDevice open(Ort::Env& env) {
  const char* setting = std::getenv("TENSORRT_PROVIDER");
  if (!setting || !std::filesystem::is_regular_file(setting))
    throw std::invalid_argument("Set TENSORRT_PROVIDER to the provider's library. README.md shows how.");
  const auto library = std::filesystem::absolute(setting);
  keep_kernels_in_order();
  load_neighbours(library);
  env.RegisterExecutionProviderLibrary(kName.c_str(), library.native());
  for (const auto& device : env.GetEpDevices()) {
    const char* number = device.EpOptions().GetValue("device_id");
    if (device.EpName() == kName && (!number || std::string(number) == "0")) return device;
  }
  throw std::invalid_argument("NVIDIA's TensorRT provider finds no GPU, with ONNX Runtime " + Ort::GetVersionString() +
                              ". Release 1.24 sees none on many servers: README.md shows how to use a later one.");
}

// ONNX Runtime gives the CPU whatever the provider turns down, and says nothing.
inline void require_in_use(const Ort::Session& session) {
  bool in_use = false;
  for (const auto& subgraph : session.GetEpGraphAssignmentInfo()) {
    if (subgraph.GetEpName() != "CPUExecutionProvider") {
      in_use = true;
      continue;
    }
    for (const auto& node : subgraph.GetNodes())
      std::cerr << node.GetOperatorType() << " runs on the CPU, and not in TensorRT.\n";
  }
  if (!in_use) throw std::runtime_error("TensorRT took none of the nodes, so all would run on the CPU.");
}

}  // namespace provider
