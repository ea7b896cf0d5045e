# cmake -DIN=<file> -DOUT=<file> -P TrimPtx.cmake
# Drops comments and indentation, which are about a third of the PTX that every binary embeds.
file(READ "${IN}" text)
string(REGEX REPLACE "//[^\n]*" "" text "${text}")
string(REGEX REPLACE "[ \t]*\n[ \t\n]*" "\n" text "${text}")
string(REPLACE " \t" " " text "${text}")
file(WRITE "${OUT}" "${text}")
file(REMOVE "${IN}")
