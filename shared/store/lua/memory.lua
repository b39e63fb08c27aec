-- Reply: the share of `maxmemory` that is in use, or 0 if there is no such limit

return tostring((memory_in_use()))
