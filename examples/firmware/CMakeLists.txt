# A bare-metal firmware for QEMU's `virt` that links three Triton kernels. docs/firmware.md says how to build and run it.
cmake_minimum_required(VERSION 3.20)
project(firmware C ASM)

find_program(TRITONRV tritonrv REQUIRED)
execute_process(
    COMMAND "${TRITONRV}" export "${CMAKE_CURRENT_SOURCE_DIR}/kernels.py" --target rv64gcv --board virt
        -o "${CMAKE_CURRENT_BINARY_DIR}/kernels" --overlap logits,out
        --kernel dense --signature "*fp32, *fp32, *fp32, i32, i32, i32, 32"
        --grid "cdiv(width, BLOCK), cdiv(rows, BLOCK), 1"
        --kernel softmax --signature "*fp32:16, *fp32:16, i32, i32, 256" --grid "rows, 1, 1"
        --kernel histogram --signature "*fp32, *i32, i32, i32, 128" --grid "(n + 127) / 128, 1, 1"
    COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels.py)
include("${CMAKE_CURRENT_BINARY_DIR}/kernels/kernels.cmake")

add_executable(firmware.elf start.S main.c)
target_compile_options(firmware.elf PRIVATE -O2 -Wall -Werror)
target_link_options(firmware.elf PRIVATE -T "${CMAKE_CURRENT_SOURCE_DIR}/link.ld")
target_link_libraries(firmware.elf PRIVATE tritonrv::kernels)
