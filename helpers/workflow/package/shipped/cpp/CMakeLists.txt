cmake_minimum_required(VERSION 3.18)
project(run_model LANGUAGES CXX)

# Set ONNXRUNTIME_ROOT to a release archive or a conda environment, or give both variables with -D.
find_path(ORT_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED
  HINTS ENV ONNXRUNTIME_ROOT ENV CONDA_PREFIX
  PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)
find_library(ORT_LIBRARY onnxruntime REQUIRED
  HINTS ENV ONNXRUNTIME_ROOT ENV CONDA_PREFIX
  PATH_SUFFIXES lib)
# pip's wheel lacks the name under which the loader asks for the library.
get_filename_component(ort_folder "${ORT_LIBRARY}" DIRECTORY)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT EXISTS "${ort_folder}/libonnxruntime.so.1")
  file(CREATE_LINK "${ORT_LIBRARY}" "${CMAKE_BINARY_DIR}/libonnxruntime.so.1" SYMBOLIC)
  set(ORT_LIBRARY "${CMAKE_BINARY_DIR}/libonnxruntime.so.1")
endif()

add_executable(run_model main.cpp)
target_compile_features(run_model PRIVATE cxx_std_17)
target_include_directories(run_model PRIVATE "${ORT_INCLUDE_DIR}")
target_link_libraries(run_model PRIVATE "${ORT_LIBRARY}" ${CMAKE_DL_LIBS})
# conda's library needs conda's newer libstdc++, which the loader finds beside it but the linker may not.
target_link_options(run_model PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--allow-shlib-undefined>)
