-- Changes nothing. The reply's header shows whether the partition has been rolled back, and it
-- comes from a server that takes writes.
return require('partition').write(false, function() end)
