-- Does nothing but the format check that every script starts with.
--
-- Reply: 1

return 1
