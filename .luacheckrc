-- The scripts in src/queue run in Redis, which has Lua 5.1 and these globals.
std = 'lua51'
read_globals = {'KEYS', 'ARGV', 'redis', 'struct', 'bit'}
max_line_length = 100
